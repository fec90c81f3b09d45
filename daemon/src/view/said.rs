//! A tool result that Weir writes: text for the model, and `_meta` for programs.

use weir_proto::mcp::Era;
use weir_proto::{Id, Message, json};

use crate::protocol::text_block;

#[derive(Default)]
pub struct Said {
    pub texts: Vec<String>,
    pub is_error: bool,
    pub meta: Option<(&'static str, String)>,
}

impl Said {
    pub fn text(text: impl Into<String>) -> Self {
        Self { texts: vec![text.into()], ..Self::default() }
    }

    pub fn error(text: impl Into<String>) -> Self {
        Self { is_error: true, ..Self::text(text) }
    }

    pub fn reply_to(&self, id: &Id, request: &Message) -> Message {
        let mut result = json::Object::default()
            .with("content", json::array(self.texts.iter().map(|text| text_block(text))));
        if self.is_error {
            result.set("isError", "true");
        }
        if let Some((key, value)) = &self.meta {
            result.set("_meta", json::set("{}", &[key], value));
        }
        Message::result(id, &Era::of(request).complete(&result.to_string()))
    }
}
