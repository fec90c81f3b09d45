//! The daemon's life: winning the lock, listening, and ending in good order.

pub mod confinement;
mod lock;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod memory;
#[cfg(unix)]
#[path = "unix.rs"]
pub mod os;
#[cfg(windows)]
#[path = "windows.rs"]
pub mod os;
pub mod traffic;
mod webhook;

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::sync::watch;
use weir_proto::Home;
use weir_proto::frame::Parting;

pub use self::lock::Lock;
use crate::services::Services;
use crate::settings::Settings;
use crate::{api, export};

/// Accepting fails while the process is out of descriptors, and should not spin then.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Who is at the other end of a connection to the socket, which is always the daemon's own user.
#[derive(Clone)]
pub struct Peer {
    pub pid: Option<u32>,
    /// The daemon is not idle while any of these lives.
    pub presence: watch::Receiver<()>,
}

pub struct Daemon {
    services: Arc<Services>,
    listener: os::Listener,
    lock: Lock,
    signalled: Pin<Box<dyn Future<Output = Parting>>>,
}

impl Daemon {
    /// `None` means that another daemon serves this home. With `replace`, or with a socket from a service
    /// manager, that one is told to make way.
    pub fn start(home: &Home, replace: bool) -> Result<Option<Self>> {
        os::prepare_home(home).with_context(|| format!("cannot use {}", home.root().display()))?;
        let activated = os::Listener::activated().context("cannot take the service manager's socket")?;
        // Whoever wins the lock may be asked to make way at once, and that signal would kill by default.
        let signalled = Box::pin(os::shutdown_signal()?);
        let replace = replace || activated.is_some();
        // A daemon that works must not make way for one that cannot start.
        if replace && let Err(error) = Settings::load(home) {
            #[cfg(unix)]
            activated.iter().for_each(os::Listener::turn_away_waiting);
            return Err(error);
        }
        let Some(lock) = Lock::win(home, replace)? else { return Ok(None) };
        let services = Services::for_daemon(home)?;
        let address = weir_shim::os::address(home);
        // A daemon that was started by hand has put its own socket in the place of the manager's.
        let activated = activated.filter(|_| weir_shim::os::connect(home).is_ok());
        let listener = activated.map_or_else(|| os::Listener::bind(&address), Ok);
        let listener = listener.with_context(|| format!("cannot listen on {}", address.display()))?;
        Ok(Some(Self { services, listener, lock, signalled }))
    }

    /// Serves until told to stop or, if `exits_when_idle`, until it has had no client for long enough.
    pub async fn run(self, exits_when_idle: bool) -> Result<()> {
        let Self { services, listener, lock, signalled } = self;
        let results = services.results.clone();
        services.chores.spawn_blocking(move || results.sweep(0));
        #[cfg(all(target_os = "linux", target_env = "gnu"))]
        tokio::spawn(memory::give_back(services.clone()));
        webhook::start(&services);
        export::start(&services);
        tracing::info!("listening on {}", weir_shim::os::address(&services.home).display());
        let (present, mut asked) = (watch::Sender::new(()), services.shutdown.subscribe());
        let parting = tokio::select! {
            never = accept(&listener, &services, &present) => never,
            parting = signalled => parting,
            asked = asked.wait_for(Option::is_some) => asked.ok().and_then(|asked| *asked).unwrap_or(Parting::Stopped),
            () = idle(&present, services.settings.daemon.idle_exit), if exits_when_idle => Parting::Stopped,
        };
        tracing::info!("stopping");
        services.shutdown.send_replace(Some(parting));
        drop(listener);
        services.catalog.close().await;
        // The next daemon may start now, so that one slow call does not hold up every other client.
        drop(lock);
        services
            .close(
                parting,
                if parting == Parting::Stopped { Duration::ZERO } else { services.settings.daemon.drain },
            )
            .await;
        Ok(())
    }
}

async fn accept(listener: &os::Listener, services: &Arc<Services>, present: &watch::Sender<()>) -> Parting {
    let routes = api::with_attach(services);
    loop {
        match listener.accept().await {
            Ok((stream, pid)) => {
                let peer = Peer { pid, presence: present.subscribe() };
                present.send_replace(());
                services.activity.notify_one();
                let routes = TowerToHyperService::new(routes.clone());
                let service =
                    hyper::service::service_fn(move |mut request: hyper::Request<hyper::body::Incoming>| {
                        request.extensions_mut().insert(peer.clone());
                        hyper::service::Service::call(&routes, request)
                    });
                tokio::spawn(
                    hyper::server::conn::http1::Builder::new()
                        .serve_connection(TokioIo::new(stream), service)
                        .with_upgrades(),
                );
            }
            Err(error) => {
                tracing::warn!("a connection was not accepted: {error}");
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}

/// Completes once nobody has been connected for `limit`.
async fn idle(present: &watch::Sender<()>, limit: Duration) {
    loop {
        present.closed().await;
        let mut arrivals = present.subscribe();
        if tokio::time::timeout(limit, arrivals.changed()).await.is_err() {
            return;
        }
    }
}
