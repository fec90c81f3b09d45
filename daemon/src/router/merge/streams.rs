//! The members' notifications, and the streams on which a stateless client asks for them.

use std::collections::BTreeSet;

use weir_proto::mcp::{self, Era};
use weir_proto::{Id, Message, json};

use super::directory::Origin;
use super::{Member, Merge, Pending};
use crate::protocol::{ListKind, acknowledgement, covers, on_stream, uri_params, watched_resources};

/// A stream that is not yet acknowledged.
pub(super) struct OpeningStream {
    pub request: Message,
    /// How many answers it still waits for.
    awaited: usize,
    /// The resources that a member has agreed to watch.
    honoured: BTreeSet<String>,
}

impl Merge {
    /// Opens a stream. It is acknowledged once the members watch its resources, so that no update that
    /// follows the acknowledgement is missed.
    pub(super) fn listen(&mut self, id: &Id, request: &Message) {
        let uris = watched_resources(request);
        if !uris.is_empty() && self.awaits_resource_lists(request) {
            return;
        }
        let subscriptions: Vec<(&String, Origin)> = uris
            .iter()
            .flat_map(|uri| self.watch(uri, true).into_iter().map(move |origin| (uri, origin)))
            .collect();
        let (request, awaited) = (request.detached(), subscriptions.len() + 1);
        self.opening_streams.push(OpeningStream { request, awaited, honoured: BTreeSet::new() });
        for (uri, origin) in subscriptions {
            let why = Pending::Watch(id.clone(), uri.clone());
            self.request(origin.member, why, mcp::SUBSCRIBE, &uri_params(&origin.real));
        }
        self.advance_stream(id, None);
    }

    /// One of the things that a stream's acknowledgement waits for is done.
    pub(super) fn advance_stream(&mut self, id: &Id, watched: Option<String>) {
        let is_meant = |stream: &OpeningStream| stream.request.id().as_ref() == Some(id);
        let Some(place) = self.opening_streams.iter().position(is_meant) else { return };
        let stream = &mut self.opening_streams[place];
        stream.honoured.extend(watched);
        stream.awaited -= 1;
        if stream.awaited > 0 {
            return;
        }
        let OpeningStream { request, honoured, .. } = self.opening_streams.remove(place);
        // A member that is not ready may turn out to have anything.
        let is_incomplete = !self.members.iter().all(Member::is_ready);
        let mut filter = json::Object::default();
        for kind in ListKind::ALL.into_iter().filter(|kind| kind.is_wanted_by(&request)) {
            if is_incomplete || (0..self.members.len()).any(|member| self.has_list(member, kind)) {
                filter.set(kind.names().filter, "true");
            }
        }
        let mut uris = watched_resources(&request);
        uris.retain(|uri| is_incomplete || honoured.contains(uri));
        if !uris.is_empty() {
            filter.set("resourceSubscriptions", json::encode(&uris));
        }
        self.tell(acknowledgement(id, &filter.to_string()));
        self.streams.push(request);
    }

    pub(super) fn close_stream(&mut self, id: &Id) {
        let is_meant = |stream: &Message| stream.id().as_ref() == Some(id);
        let opening = self
            .opening_streams
            .extract_if(.., |stream| is_meant(&stream.request))
            .map(|stream| stream.request);
        let closed: Vec<Message> =
            self.streams.extract_if(.., |stream| is_meant(stream)).chain(opening).collect();
        for uri in closed.iter().flat_map(watched_resources) {
            if !self.streamed_resources().contains(&uri) {
                for origin in self.watch(&uri, false) {
                    self.request(origin.member, Pending::Upkeep, mcp::UNSUBSCRIBE, &uri_params(&origin.real));
                }
            }
        }
    }

    /// Has a member that has opened late watch the resources that no other is known to have.
    pub(super) fn watch_at_latecomer(&mut self, member: usize) {
        for uri in self.streamed_resources() {
            if self.members[member].can(&["resources"]) && !self.directory.watched.contains_key(&uri) {
                self.request(member, Pending::Upkeep, mcp::SUBSCRIBE, &uri_params(&uri));
            }
        }
    }

    fn streamed_resources(&self) -> BTreeSet<String> {
        self.streams
            .iter()
            .chain(self.opening_streams.iter().map(|stream| &stream.request))
            .flat_map(watched_resources)
            .collect()
    }

    /// Notes that a resource is watched or is no longer, and returns the members to tell.
    fn watch(&mut self, uri: &str, is_watched: bool) -> Vec<Origin> {
        let origins = self.resource_origins(uri);
        match &origins[..] {
            [origin] if is_watched => self.directory.watched.insert(uri.to_owned(), origin.clone()),
            _ => self.directory.watched.remove(uri),
        };
        origins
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
