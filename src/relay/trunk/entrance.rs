//! Admits the sessions of one trunk, and judges the destinations of its sockets.

use std::cell::RefCell;
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;

use tokio::sync::Mutex;

use crate::config::{Destination, Host, Listener, Upstream};
use crate::model::Reason;
use crate::pipeline::{Errand, Refusal};
use crate::relay::brief::Route;
use crate::relay::clock;
use crate::relay::guest::{Caller, Guest};
use crate::relay::lobby::Place;
use crate::relay::resume::Key;
use crate::relay::session::{describe, report_refusal};
use crate::transport::trunk::{Branch, Frame, Outbox};

pub struct Entrance {
    way_in: RefCell<(Rc<Route>, Listener)>,
    caller: Caller,
    outbox: Outbox,
    /// Sessions take turns with it, as the first to be admitted vouches for the rest.
    standing: Mutex<Standing>,
}

enum Standing {
    Stranger(Place),
    Admitted { claims: Option<Box<str>> },
}

impl Entrance {
    pub fn new(
        route: &Rc<Route>,
        listener: &Listener,
        caller: Caller,
        place: Place,
        outbox: &Outbox,
    ) -> Rc<Self> {
        let (way_in, outbox) = (RefCell::new((route.clone(), listener.clone())), outbox.clone());
        Rc::new(Self { way_in, caller, outbox, standing: Mutex::new(Standing::Stranger(place)) })
    }

    /// Whether the client names servers. If not, every socket goes to the route's.
    pub fn has_lanes(&self) -> bool {
        matches!(self.way_in.borrow().0.plan.rules.upstream, Upstream::Path | Upstream::Prefix)
    }

    /// Gives the branch a session, or ends it. `which` is the same each time that the client asks
    /// for this session, and nothing if the session cannot be resumed.
    pub async fn admit(self: Rc<Self>, mut branch: Branch, errand: Errand, which: Option<Vec<u8>>) {
        let connected = async {
            let mut guest = self.enter(errand, which).await?;
            guest.connect(&[]).await.map(|_| guest)
        };
        match connected.await {
            Ok(guest) => {
                branch.open(!guest.is_lossy());
                guest.start(Box::new(branch));
            }
            Err(reason) => branch.end(&reason),
        }
    }

    async fn enter(&self, errand: Errand, which: Option<Vec<u8>>) -> Result<Guest, Reason> {
        let mut standing = self.standing.lock().await;
        let ((route, listener), mut caller) = (self.way_in()?, self.caller.clone());
        if let Standing::Admitted { claims } = &*standing {
            caller.claims.clone_from(claims);
        }
        let key = which.and_then(|which| Key::new(&route, &caller, &which));
        let guest = Guest::enter(&route, &listener, caller, errand, key).await?;
        if let Standing::Stranger(place) = &*standing {
            place.leave();
            let (resumed, claims) = match &guest {
                Guest::New(session) => (false, session.claims()),
                Guest::Back(welcome) => (true, welcome.claims.clone()),
                Guest::Trunk(_) => unreachable!("a branch is no trunk"),
            };
            self.outbox.push(Frame::hello(resumed, route.plan.rules.resume.unwrap_or_default()));
            *standing = Standing::Admitted { claims };
        }
        Ok(guest)
    }

    /// The address of a UDP server, if it may be sent to.
    pub fn judge(
        &self,
        destination: &Destination,
        answers: &[IpAddr],
    ) -> Result<SocketAddr, Reason> {
        let rules = self.way_in()?.0.plan.rules.clone();
        let target = rules.name([destination.clone()], false).map_err(|it| self.refuse(it))?;
        let verdicts =
            answers.iter().map(|&ip| rules.judge(&target, (ip, destination.port).into()));
        let best = verdicts.reduce(Result::or).unwrap_or(Err(Reason::UpstreamUnresolved));
        best.map(|admitted| admitted.address)
            .map_err(|reason| self.refuse(Refusal { reason, wanted: Some(destination.clone()) }))
    }

    /// As [`judge`](Self::judge), for a name, which is looked up only if an entry could admit it.
    pub async fn look_up(self: Rc<Self>, destination: Destination) -> Result<SocketAddr, Reason> {
        let (route, _) = self.way_in()?;
        let (rules, mut answers) = (&route.plan.rules, None);
        if let (Host::Name(name), Ok(_)) =
            (&destination.host, rules.name([destination.clone()], false))
        {
            answers = clock::within(rules.limits.handshake, route.servers.resolve(name)).await;
        }
        self.judge(&destination, &answers.unwrap_or_default())
    }

    /// Counts and logs it.
    pub fn refuse(&self, refusal: Refusal) -> Reason {
        let (route, listener) = &*self.way_in.borrow();
        report_refusal(route, &describe(0, route, listener, self.caller.clone()), refusal)
    }

    /// As the last reload has left it.
    fn way_in(&self) -> Result<(Rc<Route>, Listener), Reason> {
        let mut way_in = self.way_in.borrow_mut();
        *way_in = way_in.0.latest(&way_in.1)?;
        Ok(way_in.clone())
    }
}
