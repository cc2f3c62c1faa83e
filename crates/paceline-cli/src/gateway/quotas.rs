//! An upstream's quotas, and which of them a request must meet.

use std::borrow::Cow;

use anyhow::Result;
use http::Method;
use paceline::fleet::Fleet;
use paceline::server::{QuotaLayer, QuotaSnapshot};

use super::layers::client_key;
use crate::config::gateway::{Allowance, Gated, Key};
use crate::daemon::Kept;
use crate::routing::{Asked, Selector};

#[derive(Default)]
pub struct Quotas {
    /// Each, with what its name in a fleet ends in.
    parts: Vec<(String, Kept<QuotaLayer>)>,
    /// Those that every request must meet.
    usual: Option<QuotaLayer>,
    rules: Vec<(Selector, QuotaLayer)>,
}

impl Quotas {
    pub fn new(side: &Gated, before: Option<&Self>) -> Result<Self> {
        let mut quotas = Self::default();
        let mut add = |rule: Option<&str>, each: &Allowance, all: &Allowance, key: &Option<Key>| {
            let mut joined: Option<QuotaLayer> = None;
            for (index, limits) in each.layers(all).enumerate() {
                let number = if index == 0 { String::new() } else { format!("-{}", index + 1) };
                let name = rule.map_or("client".into(), |rule| format!("rule-{rule}")) + &number;
                let old = before.into_iter().flat_map(|it| &it.parts).map(|(_, part)| part);
                let settings = (&name, limits, key, &side.trusted_proxies);
                let part = Kept::or_make(old, settings, || {
                    Ok(limits.builder().name(&name).key(client_key(key, side)).build()?)
                })?;
                joined = Some(joined.as_ref().unwrap_or(&part.value).and(&part.value));
                let suffix = if name == "client" { String::new() } else { format!(" {name}") };
                quotas.parts.push((suffix, part));
            }
            anyhow::Ok(joined)
        };
        let usual = add(None, &side.client, &side.total, &side.key)?;
        let mut rules = Vec::new();
        for rule in &side.quota_rules {
            let key = rule.key.clone().or(side.key.clone());
            let quota = add(Some(&rule.name), &rule.client, &Allowance::default(), &key)?;
            rules.extend(quota.map(|quota| (rule.selector.clone(), quota)));
        }
        Ok(Self { usual, rules, ..quotas })
    }

    /// The upstream's own, and that of the first rule that matches. A path that servers may read
    /// in several ways must meet the quota of each reading.
    pub fn of(&self, method: &Method, path: &str) -> Option<Cow<'_, QuotaLayer>> {
        let mut quota = self.usual.as_ref().map(Cow::Borrowed);
        if self.rules.is_empty() {
            return quota;
        }
        let asked = Asked::new(method, path);
        for (selector, own) in self.rules.iter().filter(|(selector, _)| asked.may_be(selector)) {
            quota = both(quota, own);
            if asked.surely_is(selector) {
                break;
            }
        }
        quota
    }

    /// `quota`, and every one of these.
    pub fn add_all<'a>(
        &'a self,
        quota: Option<Cow<'a, QuotaLayer>>,
    ) -> Option<Cow<'a, QuotaLayer>> {
        self.parts.iter().fold(quota, |quota, (_, part)| both(quota, &part.value))
    }

    pub fn snapshot(&self) -> QuotaSnapshot {
        self.add_all(None).map(|all| all.snapshot()).unwrap_or_default()
    }

    pub fn join(&self, fleet: &Fleet, name: &str) {
        for (suffix, part) in self.parts.iter().filter(|(_, part)| part.is_new) {
            fleet.join_quota(&format!("{name}{suffix}"), &part.value);
        }
    }
}

fn both<'a>(
    one: Option<Cow<'a, QuotaLayer>>,
    other: &'a QuotaLayer,
) -> Option<Cow<'a, QuotaLayer>> {
    Some(one.map_or(Cow::Borrowed(other), |one| Cow::Owned(one.and(other))))
}
