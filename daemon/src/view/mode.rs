//! What each mode makes of a tool. The rest of the view asks here, and knows only `eager` by name: it is the
//! one mode that neither checks arguments nor shortens results unasked.

use super::toolset::Form;
use crate::config::Mode;

impl Mode {
    /// How a tool is listed, unless it is pinned, has an interface or is too small to gain.
    pub(super) fn form(self) -> Form {
        match self {
            Self::Eager => Form::Whole,
            Self::Lazy | Self::StubOnly => Form::Stub,
            Self::Search => Form::Unlisted,
        }
    }

    /// Whether the model may be shown a whole schema.
    pub(super) fn reveals_schemas(self) -> bool {
        match self {
            Self::Eager | Self::Lazy | Self::Search => true,
            Self::StubOnly => false,
        }
    }

    /// Whether stubs name their required arguments, and come with `describe_tool`.
    pub(super) fn explains_stubs(self) -> bool {
        self.form() == Form::Stub && self.reveals_schemas()
    }
}
