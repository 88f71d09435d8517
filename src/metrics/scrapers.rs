//! Lets Prometheus see the event that creates a counter.
//!
//! `rate()` and `increase()` need a sample from before the event. Exporting every possible series
//! at 0 would take about a hundred for each route, and the labels that scripts give are not known
//! in advance. So a counter that is new to a scraper reads 0 once, and has its value from the next
//! scrape on.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::time::Duration;

use crate::model::Moment;

/// The most scrapers that are tracked. Any more get the real values.
const MAX_SCRAPERS: usize = 16;
/// After a longer pause, a counter that is new to a scraper may be old, so it is not zeroed.
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
/// While the process is younger than this, all of its events are recent.
const STARTUP: Duration = Duration::from_secs(120);

pub struct Scrapers {
    started: Moment,
    last_scrapes: HashMap<IpAddr, Scrape>,
    hasher: RandomState,
}

struct Scrape {
    at: Moment,
    /// The sorted hashes of the names and labels of the counters in that scrape.
    counters: Vec<u64>,
}

impl Scrapers {
    pub fn new(started: Moment) -> Self {
        Self { started, last_scrapes: HashMap::new(), hasher: RandomState::new() }
    }

    /// Rewrites a page in the text format so that counters new to this scraper read 0.
    pub fn zero_new_counters(&mut self, scraper: IpAddr, page: String, now: Moment) -> String {
        self.last_scrapes.retain(|_, scrape| now - scrape.at <= LONGEST_PAUSE);
        let known = self.last_scrapes.remove(&scraper).map(|scrape| scrape.counters);
        if self.last_scrapes.len() == MAX_SCRAPERS {
            return page;
        }
        let known = known.or_else(|| (now - self.started < STARTUP).then(Vec::new));
        let (mut shown, mut counters) = (String::with_capacity(page.len()), Vec::new());
        for line in page.split_inclusive('\n') {
            let Some(series) = counter_in(line) else {
                shown += line;
                continue;
            };
            let hash = self.hasher.hash_one(series);
            counters.push(hash);
            match known.as_ref().is_some_and(|known| known.binary_search(&hash).is_err()) {
                true => shown.extend([series, " 0\n"]),
                false => shown += line,
            }
        }
        counters.sort_unstable();
        counters.shrink_to_fit();
        self.last_scrapes.insert(scraper, Scrape { at: now, counters });
        shown
    }
}

/// The name and labels, if the line is a sample of one of our counters.
fn counter_in(line: &str) -> Option<&str> {
    let name = line.strip_prefix("tollbridge_")?.split(['{', ' ']).next()?;
    line.rsplit_once(' ').filter(|_| name.ends_with("_total")).map(|(series, _)| series)
}

#[cfg(test)]
mod tests {
    use super::*;

    const OLD: &str = "tollbridge_a_total 7\ntollbridge_gauge{x=\"_total \"} 3\n";

    /// The clock counts from the host's boot.
    fn started() -> Moment {
        Moment::START + Duration::from_secs(86_400)
    }

    fn scrape(scrapers: &mut Scrapers, host: u8, page: &str, second: u64) -> String {
        let now = started() + Duration::from_secs(second);
        scrapers.zero_new_counters([192, 0, 2, host].into(), page.into(), now)
    }

    #[test]
    fn only_what_is_recent_rises_from_zero() {
        let page = |value| format!("{OLD}tollbridge_b_total{{reason=\"too fast\"}} {value}\n");
        let scrapers = &mut Scrapers::new(started());
        assert_eq!(scrape(scrapers, 1, OLD, 10), OLD.replace('7', "0"));
        for host in [1, 2, 3] {
            assert_eq!(scrape(scrapers, host, OLD, 200), OLD);
        }
        for (host, second, value) in [(1, 215, 0), (1, 230, 2), (2, 230, 0), (3, 900, 2)] {
            assert_eq!(scrape(scrapers, host, &page(2), second), page(value));
        }
    }

    #[test]
    fn a_crowd_of_scrapers_makes_no_counter_fall() {
        let scrapers = &mut Scrapers::new(started());
        (0..100).for_each(|host| drop(scrape(scrapers, host, OLD, 1)));
        assert!((0..100).all(|host| scrape(scrapers, host, OLD, 2) == OLD));
        assert_eq!(scrapers.last_scrapes.len(), MAX_SCRAPERS);
    }
}
