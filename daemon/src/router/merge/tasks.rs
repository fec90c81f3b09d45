//! Which member has which task. Members number theirs alike, so an id that is taken gets a prefix.

use std::collections::HashMap;

use weir_proto::{Message, json};

use super::directory::Origin;
use crate::router::MAX_REMEMBERED;

/// Where a message may name a task.
const PLACES: [&[&str]; 3] =
    [&["task", "taskId"], &["taskId"], &["_meta", "io.modelcontextprotocol/related-task", "taskId"]];

/// By the id that the client knows.
#[derive(Default)]
pub struct Tasks(HashMap<String, Origin>);

impl Tasks {
    pub fn find(&self, id: &str) -> Option<Origin> {
        self.0.get(id).cloned()
    }

    /// Notes the task that a result starts, if it does. The result has been through [`Self::for_client`].
    pub fn note(&mut self, member: usize, result: &Message) {
        let Some(id) = PLACES[..2].iter().find_map(|place| result.get_str(place)) else { return };
        if self.0.len() < MAX_REMEMBERED {
            let real = id.strip_prefix(&prefix(member)).unwrap_or(&id).to_owned();
            self.0.insert(id.into_owned(), Origin { member, real });
        }
    }

    pub fn for_client(&self, member: usize, message: Message) -> Message {
        self.renamed(message, |id| {
            self.0.get(id).filter(|owner| owner.member != member).map(|_| prefix(member) + id)
        })
    }

    pub fn for_member(&self, message: Message) -> Message {
        self.renamed(message, |id| Some(self.0.get(id)?.real.clone()).filter(|real| real != id))
    }

    fn renamed(&self, message: Message, rename: impl Fn(&str) -> Option<String>) -> Message {
        if self.0.is_empty() {
            return message;
        }
        PLACES.iter().fold(message, |message, place| {
            match message.get_str(place).and_then(|id| rename(&id)) {
                Some(id) => message.with(place, &json::encode(&id)),
                None => message,
            }
        })
    }
}

fn prefix(member: usize) -> String {
    format!("weir-task-{member}:")
}

#[cfg(test)]
mod tests {
    use weir_proto::Id;

    use super::*;

    #[test]
    fn tasks_past_the_limit_cost_no_earlier_one_its_server() {
        let mut tasks = Tasks::default();
        for number in 0..=MAX_REMEMBERED {
            tasks.note(
                number % 2,
                &Message::result(&Id::Number(1), &format!(r#"{{"task":{{"taskId":"{number}"}}}}"#)),
            );
        }
        let member = |number: usize| tasks.find(&number.to_string()).map(|origin| origin.member);
        assert_eq!([0, MAX_REMEMBERED - 1, MAX_REMEMBERED].map(member), [Some(0), Some(1), None]);
    }
}
