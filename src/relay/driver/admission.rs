//! Gives a client a session, or counts and logs why not.

use std::rc::Rc;

use super::Driver;
use crate::model::{Reason, Request, SessionInfo};

use crate::pipeline::{Pipeline, Refusal, TargetRequest};
use crate::relay::accepted::ClientInfo;
use crate::relay::clock;
use crate::relay::route::Route;

/// It waits only if the fleet is asked about a ticket, or `on_connect` makes an HTTP request.
pub async fn admit(
    route: &Rc<Route>,
    client: ClientInfo,
    wanted: TargetRequest,
) -> Result<Box<Driver>, Reason> {
    let id = route.plan.rules.shared.registry.ids.allocate();
    let (info, listener) = (Rc::new(SessionInfo { id, ..client.info }), client.listener);
    let (rules, wanted) = (route.plan.rules.clone(), route.servers.specify(wanted));
    let opened =
        Pipeline::open(rules, &route.programs, &listener, info.clone(), wanted, &clock::now);
    let pipeline = opened.await.map_err(|refusal| report_refusal(route, &info, refusal))?;
    Ok(Driver::new(route, listener, pipeline, clock::now()))
}

/// Counts and logs it.
pub fn report_refusal(route: &Route, client: &SessionInfo, refusal: Refusal) -> Reason {
    let (Refusal { reason, wanted }, request) = (refusal, client.request.as_ref());
    let wanted = match reason {
        Reason::OriginDenied => Some(request.and_then(Request::origin).unwrap_or("none").into()),
        _ => wanted.map(|destination| destination.to_string()),
    };
    let path = request.map(|request| route.plan.rules.redact.text(request.path()));
    let now = clock::now();
    route.reporter.refused(client.client, &reason, path.as_deref(), wanted.as_deref(), now);
    reason
}
