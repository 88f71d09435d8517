//! Gives a client a session, or counts and logs why not.

use std::rc::Rc;

use super::Driver;
use crate::model::{Reason, Request, SessionInfo};

use crate::pipeline::{Pipeline, Refusal, TargetRequest};
use crate::relay::accepted::ClientInfo;
use crate::relay::clock;
use crate::relay::route::Route;

/// For a UDP or TCP client, which has no request.
pub fn admit(route: &Rc<Route>, client: ClientInfo) -> Result<Box<Driver>, Reason> {
    let (info, listener) = (with_id(route, client.info), client.listener);
    let (rules, now) = (route.plan.rules.clone(), clock::now());
    let wanted = route.servers.specify(TargetRequest::AsRouted);
    let pipeline = Pipeline::open(rules, &route.programs, &listener, info.clone(), wanted, now)
        .map_err(|refusal| report_refusal(route, &info, refusal))?;
    Ok(Driver::new(route, listener, pipeline, now))
}

/// The request may have a single-use ticket, which the fleet has to be asked about.
pub async fn admit_with_request(
    route: &Rc<Route>,
    client: ClientInfo,
    wanted: TargetRequest,
) -> Result<Box<Driver>, Reason> {
    let (info, listener) = (with_id(route, client.info), client.listener);
    let (rules, refused) = (&route.plan.rules, |why| report_refusal(route, &info, why));
    let wanted = route.servers.specify(wanted);
    let checked = Pipeline::check(rules.clone(), &listener, info.clone(), wanted, clock::now())
        .map_err(refused)?;
    if let Some((id, expires)) = checked.single_use_ticket() {
        let claim = Box::pin(rules.shared.store.claim_ticket(id, expires, clock::now()));
        claim.await.map_err(|reason| refused(reason.into()))?;
    }
    let now = clock::now();
    let pipeline = Pipeline::admit(checked, &route.programs, &listener, now).map_err(refused)?;
    Ok(Driver::new(route, listener, pipeline, now))
}

fn with_id(route: &Route, info: SessionInfo) -> Rc<SessionInfo> {
    Rc::new(SessionInfo { id: route.plan.rules.shared.registry.ids.allocate(), ..info })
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
