//! The members' notifications, and the streams on which a stateless client asks for them.

use weir_proto::mcp::{self, Era};
use weir_proto::{Id, Message, json};

use super::{Merge, Pending};
use crate::catalog::ListKind;
use crate::router::{acknowledgement, covers, on_stream, uri_params, watched_resources};

impl Merge {
    pub(super) fn listen(&mut self, id: &Id, request: &Message) {
        let mut honoured = json::Object::default();
        for kind in ListKind::ALL.into_iter().filter(|kind| kind.is_wanted_by(request)) {
            honoured.set(kind.names().filter, "true");
        }
        let uris = watched_resources(request);
        if !uris.is_empty() {
            honoured.set("resourceSubscriptions", json::encode(&uris));
        }
        self.tell(acknowledgement(id, &honoured.to_string()));
        uris.iter().for_each(|uri| self.watch(mcp::SUBSCRIBE, uri));
        self.streams.push(request.detached());
    }

    pub(super) fn close_stream(&mut self, id: &Id) {
        let closed: Vec<Message> =
            self.streams.extract_if(.., |stream| stream.id().as_ref() == Some(id)).collect();
        closed.iter().flat_map(watched_resources).for_each(|uri| self.watch(mcp::UNSUBSCRIBE, &uri));
    }

    /// Starts or ends the watching of a resource at the members that may have it, unless another stream
    /// has it watched.
    fn watch(&mut self, method: &str, uri: &str) {
        if self.streams.iter().flat_map(watched_resources).any(|watched| watched == uri) {
            return;
        }
        let origins = self.resource_origins(uri);
        match (&origins[..], method) {
            ([origin], mcp::SUBSCRIBE) => self.directory.watched.insert(uri.to_owned(), origin.clone()),
            _ => self.directory.watched.remove(uri),
        };
        origins.iter().for_each(|origin| {
            self.request(origin.member, Pending::Upkeep, method, &uri_params(&origin.real))
        });
    }

    pub(super) fn notify(&mut self, member: usize, mut notification: Message) {
        let method = notification.method().into_owned();
        let mut updated = None;
        if method == mcp::RESOURCE_UPDATED {
            let real = notification.get_str(&["uri"]).unwrap_or_default().into_owned();
            let mut watched = self.directory.watched.iter();
            let known_as = watched.find(|(uri, origin)| {
                origin.member == member && covers(&origin.real, &real) && **uri != origin.real
            });
            let uri = known_as.map(|(uri, origin)| format!("{uri}{}", &real[origin.real.len()..]));
            if let Some(uri) = &uri {
                notification = notification.with(&["uri"], &json::encode(uri));
            }
            updated = uri.or(Some(real));
        }
        ListKind::changed_by(&method).for_each(|kind| self.list_again(member, kind));
        let changed = ListKind::changed_by(&method).next();
        if self.era() == Era::Legacy || (changed.is_none() && updated.is_none()) {
            return self.speak(notification);
        }
        let wanting = self.streams.iter().filter(|stream| match &updated {
            Some(uri) => watched_resources(stream).iter().any(|watched| covers(watched, uri)),
            None => changed.is_some_and(|kind| kind.is_wanted_by(stream)),
        });
        let tagged: Vec<Message> =
            wanting.filter_map(|stream| Some(on_stream(&notification, &stream.id()?))).collect();
        tagged.into_iter().for_each(|message| self.tell(message));
    }
}
