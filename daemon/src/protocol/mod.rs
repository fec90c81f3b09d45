//! What MCP means by its messages, for every part of the daemon that takes part in a conversation. It knows
//! none of those parts. The names and the envelope, which the shim needs too, are in `weir_proto`.

mod canonical;
mod content;
mod errors;
mod ids;
mod introduction;
mod lists;
mod meta;
mod subscriptions;

pub use self::canonical::canonical;
pub use self::content::{map_blocks, map_items, text_block};
pub use self::errors::{Refusal, failure, reason_of, required_elicitations};
pub use self::ids::{OwnIds, Questions};
pub use self::introduction::{Introduction, Profile};
pub use self::lists::{ListKind, Pages, Paging, announcing_changes, is_read_only};
pub use self::meta::without_meta;
pub use self::subscriptions::{
    LOG_LEVELS, acknowledgement, covers, on_stream, severity, stream_of, uri_params, watched_resources,
};
