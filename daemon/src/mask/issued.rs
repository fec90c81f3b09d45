//! The access tokens that this process has sent. They are issued after a launch, and to all its connections.

use std::collections::VecDeque;
use std::sync::{LazyLock, PoisonError, RwLock};

use super::known::Known;

/// A token that is still in use is learnt again by its next request.
const REMEMBERED: usize = 32;

static ISSUED: LazyLock<RwLock<(VecDeque<String>, Known)>> = LazyLock::new(RwLock::default);

/// From now on, the masker of every remote server knows this token.
pub fn learn_token(token: &str) {
    if ISSUED.read().unwrap_or_else(PoisonError::into_inner).0.iter().any(|known| known == token) {
        return;
    }
    let (tokens, known) = &mut *ISSUED.write().unwrap_or_else(PoisonError::into_inner);
    tokens.push_front(token.to_owned());
    tokens.truncate(REMEMBERED);
    *known = Known::of_values(tokens.iter().map(String::as_str));
}

pub(super) fn with_tokens<T>(look: impl FnOnce(&Known) -> T) -> T {
    look(&ISSUED.read().unwrap_or_else(PoisonError::into_inner).1)
}
