//! A route as one worker has it, and how its users find the route that a reload put in its place.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::thread::ThreadId;
use std::time::{Duration, Instant};

use super::servers::Servers;
use super::timer::sleep;
use crate::capture::CaptureBuffer;
use crate::metrics::RouteReporter;
use crate::model::Reason;
use crate::net::Listener;
use crate::pipeline::Programs;
use crate::plan;

use crate::script::{self, LoadError};

/// A worker frees replaced routes for this long, and then only forwards for [`FREEING_PAUSE`].
const FREEING_SLICE: Duration = Duration::from_micros(250);
const FREEING_PAUSE: Duration = Duration::from_millis(1);
/// How often a worker checks whether a replaced route is still in use.
const IN_USE_CHECK_INTERVAL: Duration = Duration::from_millis(50);
/// A session can keep a Lua decoder's state after its route has been freed, and discard it later.
const GARBAGE_CHECK_INTERVAL: Duration = Duration::from_secs(10);

/// In the plan's order.
pub type Routes = Rc<[Rc<Route>]>;

pub struct Route {
    pub plan: plan::RoutePlan,
    pub servers: Arc<Servers>,
    pub programs: Programs,
    pub reporter: RouteReporter,
    pub capture_buffer: Option<CaptureBuffer>,
    is_replaced: Cell<bool>,
    slot: RefCell<Weak<RouteSlot>>,
}

/// Holds the worker's current route of one name, or the last one if a reload has removed the name.
/// A connection that may be idle for long keeps this, so that it keeps no replaced route in memory.
pub struct RouteSlot(RefCell<Rc<Route>>);

/// One worker's current routes, and the replaced ones that it has yet to free.
#[derive(Default)]
pub struct RouteTable {
    current: HashMap<Arc<str>, Rc<RouteSlot>>,
    replaced: Vec<Rc<Route>>,
}

impl Route {
    /// Loads the copy of a route that the thread `worker` is going to use.
    pub fn load(
        plan: plan::RoutePlan,
        servers: Arc<Servers>,
        worker: ThreadId,
    ) -> Result<Rc<Self>, LoadError> {
        let (programs, reporter) = (plan.load()?, RouteReporter::new(plan.rules.metrics.clone()));
        let capture_buffer = plan.recorder.as_ref().and_then(|recorder| recorder.buffer(worker));
        let (is_replaced, slot) = Default::default();
        Ok(Rc::new(Self { plan, servers, programs, reporter, capture_buffer, is_replaced, slot }))
    }

    /// Whether a reload has replaced or removed this route.
    pub fn is_replaced(&self) -> bool {
        self.is_replaced.get()
    }

    /// The worker's current route of this name, and its listener that matches `listener`.
    pub fn latest(self: &Rc<Self>, listener: &Listener) -> Result<(Rc<Self>, Listener), Reason> {
        let route = self.slot().get();
        let listener = route.servers.listener_like(listener).filter(|_| !route.is_replaced());
        let listener = listener.ok_or(Reason::RouteChanged)?.clone();
        Ok((route, listener))
    }

    pub fn slot(self: &Rc<Self>) -> Rc<RouteSlot> {
        let shared = self.slot.borrow().upgrade();
        shared.unwrap_or_else(|| Rc::new(RouteSlot(RefCell::new(self.clone()))))
    }
}

impl RouteSlot {
    pub fn get(&self) -> Rc<Route> {
        self.0.borrow().clone()
    }
}

impl RouteTable {
    /// Makes `routes` the current ones. It frees none of those that they replace.
    pub fn replace(&mut self, routes: &[Rc<Route>]) {
        let mut old = std::mem::replace(&mut self.current, HashMap::with_capacity(routes.len()));
        old.values().for_each(|slot| self.retire(slot.get()));
        for route in routes {
            let slot = old.remove(&route.plan.name).unwrap_or_else(|| route.slot());
            slot.0.replace(route.clone());
            route.slot.replace(Rc::downgrade(&slot));
            self.current.insert(route.plan.name.clone(), slot);
        }
    }

    pub fn get(&self, name: &str) -> Option<Rc<Route>> {
        self.current.get(name).map(|slot| slot.get())
    }

    /// Marks a route as replaced, and has it freed once nothing else holds it.
    pub fn retire(&mut self, route: Rc<Route>) {
        route.is_replaced.set(true);
        self.replaced.push(route);
    }

    /// Frees each replaced route once its last user has left it. Never returns, and is cancel-safe.
    pub async fn keep_freeing(&mut self) -> ! {
        loop {
            self.free_unused().await;
            let is_idle = self.replaced.is_empty();
            sleep(if is_idle { GARBAGE_CHECK_INTERVAL } else { IN_USE_CHECK_INTERVAL }).await;
        }
    }

    /// Frees the replaced routes that nothing else holds, and their Lua states, in short slices.
    pub async fn free_unused(&mut self) {
        let (mut unchecked, mut slice_start) = (self.replaced.len(), Instant::now());
        loop {
            if !script::free_garbage_step() {
                let Some(index) = unchecked.checked_sub(1) else { return };
                if Rc::strong_count(&self.replaced[index]) == 1 {
                    self.replaced.swap_remove(index);
                }
                unchecked = index;
            }
            if slice_start.elapsed() >= FREEING_SLICE {
                sleep(FREEING_PAUSE).await;
                slice_start = Instant::now();
            }
        }
    }
}
