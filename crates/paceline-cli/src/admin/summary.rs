//! Adds up what processes report. One process is a fleet of one.

use std::collections::BTreeMap;

use paceline::BreakerState;
use paceline::fleet::{LineReport, MemberReport, Role};
use serde::{Deserialize, Serialize};

use super::waiting::{self, Waiting};

/// A share of clients in backoff past this points at the API, not at a few unlucky clients.
pub const WARNING_SHARE: f64 = 0.3;
/// Reports come from outside, and sums of their rates must stay finite.
const HIGHEST_RATE: f64 = 1e12;

#[derive(Serialize, Deserialize)]
pub struct Summary {
    #[serde(flatten)]
    pub total: Figures,
    /// By name, those that clients call before those that gateways guard.
    pub upstreams: Vec<Row>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Row {
    pub name: String,
    #[serde(flatten)]
    pub figures: Figures,
    pub waiting: Vec<Waiting>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Figures {
    pub clients: usize,
    pub backing_off: usize,
    /// Clients that keep to a pace and are not backing off.
    pub paced: usize,
    pub gateways: usize,
    pub backoff_share: Option<f64>,
    pub warning: bool,
    /// Retries as a share of recent sends.
    pub retry_ratio: Option<f64>,
    pub sends_per_second: f64,
    pub retries_per_second: f64,
    /// Known only while every line that sends has a pace.
    pub allowed_per_second: Option<f64>,
    pub queued: u64,
    pub in_flight: u64,
    pub open_breakers: usize,
}

/// Some of one process's lines.
type Lines<'a> = Vec<&'a LineReport>;

impl Summary {
    pub fn of(members: &[MemberReport]) -> Self {
        let [clients, gateways] = [Role::Client, Role::Gateway].map(|role| {
            let members = members.iter().filter(|member| member.role == role);
            Vec::from_iter(members.map(|member| Lines::from_iter(&member.lines)))
        });
        let rows = |role, members| {
            by_name(members).into_iter().map(move |(name, members)| Row {
                name: name.to_owned(),
                figures: Figures::of(role, &members),
                waiting: waiting::reasons(role, &members),
            })
        };
        // A gateway's requests may be the clients' own, which must not count twice.
        let mut total = match clients.is_empty() {
            true => Figures::of(Role::Gateway, &gateways),
            false => Figures { gateways: gateways.len(), ..Figures::of(Role::Client, &clients) },
        };
        let upstreams = rows(Role::Client, &clients).chain(rows(Role::Gateway, &gateways));
        let upstreams = Vec::from_iter(upstreams);
        // One upstream without a pace, even an idle one, leaves the whole without a limit.
        let is_free = |it: &Figures| it.clients > 0 && it.allowed_per_second.is_none();
        if upstreams.iter().any(|row| is_free(&row.figures)) {
            total.allowed_per_second = None;
        }
        Self { total, upstreams }
    }

    /// The upstreams with the most trouble, then the busiest, in their usual order.
    pub fn foremost(&self, count: usize) -> Vec<&Row> {
        let urgency = |index: &usize| {
            let it = &self.upstreams[*index].figures;
            std::cmp::Reverse((it.warning, it.backing_off, it.sends_per_second as u64))
        };
        let mut chosen = Vec::from_iter(0..self.upstreams.len());
        chosen.sort_by_key(urgency);
        chosen.truncate(count);
        chosen.sort_unstable();
        chosen.into_iter().map(|index| &self.upstreams[index]).collect()
    }

    /// One sentence, if the clients as a whole or those of any upstream are past the threshold.
    pub fn warning(&self) -> Option<String> {
        let past = Vec::from_iter(self.upstreams.iter().filter(|row| row.figures.warning));
        let (figures, whose) = match past.iter().max_by_key(|row| row.figures.backing_off) {
            Some(row) if !self.total.warning => (&row.figures, format!(" of {}", row.name)),
            _ => (self.total.warning.then_some(&self.total)?, String::new()),
        };
        let Figures { backing_off, clients, .. } = figures;
        Some(format!(
            "{} of clients{whose} are in backoff ({backing_off} of {clients}), past the threshold of {}",
            percent(figures.backoff_share?),
            percent(WARNING_SHARE),
        ))
    }
}

pub fn percent(share: f64) -> String {
    format!("{}%", (share * 100.0).round())
}

fn by_name<'a>(members: &[Lines<'a>]) -> BTreeMap<&'a str, Vec<Lines<'a>>> {
    let mut upstreams = BTreeMap::<_, Vec<_>>::new();
    for member in members {
        let mut lines = member.clone();
        lines.sort_by_key(|line| &line.name);
        for same in lines.chunk_by(|a, b| a.name == b.name) {
            upstreams.entry(&*same[0].name).or_default().push(same.to_vec());
        }
    }
    upstreams
}

impl Figures {
    fn of(role: Role, members: &[Lines]) -> Self {
        let lines = || members.iter().flatten().copied();
        let count = |read: fn(&LineReport) -> u64| lines().map(read).fold(0, u64::saturating_add);
        let rate = |read: fn(&LineReport) -> f64| {
            lines().fold(0.0, |sum, line| sum + read(line).clamp(0.0, HIGHEST_RATE))
        };
        let is_allowance_known = lines().any(|line| line.allowed_rate.is_some())
            && lines().all(|line| line.allowed_rate.is_some() || line.sends_per_second == 0.0);
        let traffic = Self {
            sends_per_second: rate(|line| line.sends_per_second),
            allowed_per_second: is_allowance_known
                .then(|| rate(|line| line.allowed_rate.unwrap_or(0.0))),
            queued: count(|line| line.queued),
            in_flight: count(|line| line.in_flight),
            ..Self::default()
        };
        if role == Role::Gateway {
            return Self { gateways: members.len(), ..traffic };
        }
        let (backing_off, calm): (Vec<_>, Vec<_>) =
            members.iter().partition(|lines| lines.iter().any(|line| line.backing_off));
        let backoff_share = share(backing_off.len() as f64, members.len() as f64);
        let retries_per_second = rate(|line| line.retries_per_second);
        Self {
            clients: members.len(),
            backing_off: backing_off.len(),
            paced: calm.iter().filter(|lines| lines.iter().any(|line| line.paced)).count(),
            backoff_share,
            warning: backoff_share.is_some_and(|share| share > WARNING_SHARE),
            retry_ratio: share(retries_per_second, traffic.sends_per_second),
            retries_per_second,
            open_breakers: lines().filter(|line| line.breaker != BreakerState::Closed).count(),
            ..traffic
        }
    }
}

fn share(part: f64, whole: f64) -> Option<f64> {
    (whole > 0.0).then(|| (part / whole).min(1.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(name: &str, backing_off: bool) -> LineReport {
        let mut report = LineReport::default();
        report.name = name.into();
        report.backing_off = backing_off;
        report
    }

    fn member(role: Role, lines: Vec<LineReport>) -> MemberReport {
        let mut report = MemberReport::default();
        (report.role, report.lines) = (role, lines);
        report
    }

    fn clients(count: usize, lines: &[LineReport]) -> Vec<MemberReport> {
        vec![member(Role::Client, lines.to_vec()); count]
    }

    #[test]
    fn the_warning_comes_past_thirty_percent_and_gateways_do_not_dilute_it() {
        let fleet = |troubled| {
            let gateway = member(Role::Gateway, vec![line("api", false)]);
            let calm = clients(10 - troubled, &[line("api", false)]);
            Summary::of(&[calm, clients(troubled, &[line("api", true)]), vec![gateway; 9]].concat())
        };
        assert_eq!(fleet(3).warning(), None);
        let warning = "40% of clients are in backoff (4 of 10), past the threshold of 30%";
        assert_eq!(fleet(4).warning().unwrap(), warning);
        let rows =
            fleet(4).upstreams.into_iter().map(|it| (it.figures.clients, it.figures.gateways));
        assert_eq!(Vec::from_iter(rows), [(10, 0), (0, 9)]);
    }

    #[test]
    fn one_upstream_s_trouble_is_not_lost_among_the_clients_of_others() {
        let members = [clients(9, &[line("calm", false)]), clients(1, &[line("sick", true)])];
        let summary = Summary::of(&members.concat());
        assert!(summary.warning().unwrap().starts_with("100% of clients of sick are"));
        assert_eq!(summary.foremost(1)[0].name, "sick");
    }

    #[test]
    fn a_process_counts_once_however_many_lines_it_has() {
        let mut paced = line("b", false);
        paced.paced = true;
        let Summary { total, upstreams } =
            Summary::of(&clients(1, &[line("a", true), paced, line("a", true)]));
        assert_eq!((total.clients, total.backing_off, total.paced), (1, 1, 0));
        assert_eq!((upstreams[0].figures.backing_off, upstreams[1].figures.paced), (1, 1));
    }

    #[test]
    fn rates_add_up_and_an_allowance_known_in_part_is_not_shown() {
        let sending = |sends_per_second, retries_per_second, allowed_rate| {
            let mut report = line("api", false);
            report.sends_per_second = sends_per_second;
            report.retries_per_second = retries_per_second;
            report.allowed_rate = allowed_rate;
            clients(1, &[report])
        };
        let paced = [sending(9.0, 0.0, Some(9.0)), sending(1.0, 1.0, Some(3.0))].concat();
        let total = Summary::of(&[paced.clone(), sending(0.0, 0.0, None)].concat()).total;
        assert_eq!((total.retry_ratio, total.allowed_per_second), (Some(0.1), Some(12.0)));
        let total = Summary::of(&[paced, sending(5.0, 0.0, None)].concat()).total;
        assert_eq!((total.sends_per_second, total.allowed_per_second), (15.0, None));
    }

    #[test]
    fn absurd_reports_overflow_nothing() {
        let mut absurd = line("api", true);
        absurd.queued = u64::MAX;
        absurd.sends_per_second = f64::MAX;
        absurd.retries_per_second = -1.0;
        absurd.resumes_in_seconds = Some(f64::MAX);
        let total = Summary::of(&clients(2, &[absurd])).total;
        assert_eq!((total.queued, total.retry_ratio), (u64::MAX, Some(0.0)));
        assert!(total.sends_per_second.is_finite());
    }
}
