//! Remote servers: Streamable HTTP in both eras, with the older HTTP+SSE transport as a fallback.
//!
//! A `conversation` serves one port. It keeps its unanswered requests in `pending` and its handshake in
//! a `session`, speaks through `streamable` or `sse`, and leaves credentials and redirects to `endpoint`.

pub(crate) mod body;
mod conversation;
pub(crate) mod endpoint;
pub(crate) mod failure;
pub(crate) mod keys;
pub(crate) mod mirror;
pub(crate) mod network;
mod pending;
mod questions;
mod remote;
mod session;
mod sse;
mod streamable;
pub(crate) mod tools;

use std::sync::Arc;

use weir_proto::Home;
use weir_proto::frame::Exit;

use self::endpoint::Endpoint;
use self::network::Pools;
pub use self::remote::{Remote, RemoteOptions};
use super::{Event, Port};
use crate::auth::SignIns;
use crate::launch::Launch;

/// The connection pools and sign-ins that all clients of this process share.
pub struct Remotes {
    pools: Arc<Pools>,
    sign_ins: SignIns,
}

impl Remotes {
    pub fn new(home: &Home) -> Self {
        let pools = Arc::new(Pools::default());
        Self { sign_ins: SignIns::new(home, pools.clone()), pools }
    }

    /// Serves `port` from the remote server of `launch`, until the link ends.
    pub async fn serve(&self, launch: &Arc<Launch>, remote: &Remote, port: Port) -> Exit {
        match Endpoint::new(launch.clone(), remote, self.pools.clone(), &self.sign_ins) {
            Ok(endpoint) => conversation::serve(endpoint, remote.options.sse, port).await,
            Err(error) => {
                port.events.send(Event::Error(format!("{error:#}")));
                Exit::Code(1)
            }
        }
    }

    /// Whether the server last asked for a sign-in that Weir does not have.
    pub fn needs_sign_in(&self, remote: &Remote) -> bool {
        !keys::has_own_authorization(remote)
            && self.sign_ins.account(&remote.url, remote.options.sign_in.account.as_deref()).needs_sign_in()
    }

    pub fn sign_ins(&self) -> &SignIns {
        &self.sign_ins
    }
}
