//! The lists that the client has been sent, so that it can be told if the next server's are different.

use std::collections::BTreeMap;

use bytes::Bytes;
use weir_proto::listing::Listing;
use weir_proto::{Id, Kind, Message};

#[derive(Default)]
pub struct Listings {
    /// The last open request for each list.
    asked: Vec<Message>,
    /// By method.
    told: BTreeMap<String, Listing>,
}

impl Listings {
    pub fn sending(&mut self, request: &Message) {
        if request.method().ends_with("/list") {
            self.asked.retain(|earlier| earlier.method() != request.method());
            self.asked.push(request.detached());
        }
    }

    /// Takes the reply to any request, or none if it will have no reply.
    pub fn settle(&mut self, id: &Id, line: Option<&Bytes>) {
        let Some(request) = self.asked.extract_if(.., |request| request.id().as_ref() == Some(id)).next()
        else {
            return;
        };
        if let Some(reply) = line.cloned().map(Message::parse).filter(|reply| reply.kind() == Kind::Result) {
            self.told.insert(request.method().into_owned(), Listing::new(&request, &reply));
        }
    }

    /// What the next connection needs. Open requests were lost with the last.
    pub fn hand_over(&mut self) -> Vec<Listing> {
        self.asked.clear();
        self.told.values().cloned().collect()
    }
}
