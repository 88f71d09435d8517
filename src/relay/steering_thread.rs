//! The thread that keeps the UDP ports' steering up to date. The kernel compiles each new program,
//! which takes too long for a worker.

use std::io;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, LazyLock};
use std::thread;
use std::time::Duration;

use tracing::warn;

use super::clock;
use crate::model::Throttle;
use crate::owned_thread::OwnedThread;
use crate::pipeline::Rules;
use crate::transport::steering::{BlockCause, Steering};

const INTERVAL: Duration = Duration::from_millis(250);

/// Dropping it ends the thread after a last update, and leaves the kernel with the programs that it has.
pub struct SteeringThread {
    _thread: OwnedThread<mpsc::Sender<()>>,
}

impl SteeringThread {
    /// Each port comes with the rules of its route.
    pub fn start(ports: Vec<(Arc<Steering>, Arc<Rules>)>) -> io::Result<Self> {
        let (stop, stopped) = mpsc::channel();
        let work = move || {
            let update_all = || ports.iter().for_each(|(steering, rules)| update(steering, rules));
            let mut is_running = true;
            update_all();
            while is_running {
                is_running = stopped.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout);
                update_all();
            }
        };
        let thread = thread::Builder::new().name("steering".into()).spawn(work)?;
        Ok(Self { _thread: OwnedThread::new(stop, thread) })
    }
}

fn update(steering: &Steering, rules: &Rules) {
    static LINES: LazyLock<Throttle> = LazyLock::new(Throttle::for_warnings);
    let now = clock::now();
    match steering.update(|client| rules.block_for(client, now)) {
        Ok(drops) => {
            for (cause, count) in BlockCause::ALL.into_iter().zip(drops).filter(|it| it.1 > 0) {
                rules.metrics.refused_by_kernel(count, &cause.into(), now);
            }
        }
        Err(error) => {
            if let Some(suppressed) = LINES.admit(now) {
                let route = &**rules.metrics.name();
                warn!(
                    route,
                    suppressed,
                    "cannot change how the kernel sorts a UDP port's datagrams: {error}"
                );
            }
        }
    }
}
