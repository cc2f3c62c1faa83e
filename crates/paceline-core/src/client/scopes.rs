//! The bounded set of a line's scopes, one for each key.

use super::scope::Scope;
use crate::limit::Table;
use crate::types::Moment;

/// While other keys are in use, the gate would open and close too often to save anything. This many
/// calls of the first key in a row show that they have gone quiet.
const CALLS_ALONE: u32 = 32;

#[derive(Debug, Default)]
pub(super) struct Scopes {
    table: Table<u64, Box<Scope>>,
    /// It alone can pass the gate, so it is never forgotten.
    first_key: Option<u64>,
    /// Calls of the first key that must yet come in a row.
    until_alone: u32,
}

impl Scopes {
    /// The first key, if no other is in use and nothing needs to see its calls one by one.
    pub fn healthy_key(&self) -> Option<u64> {
        let is_healthy = |scope: &Scope| !scope.pacing.weighs_calls() && scope.is_healthy();
        self.first_key
            .filter(|key| self.until_alone == 0 && self.peek(*key).is_some_and(is_healthy))
    }

    /// The scope of a call that is starting, unless there is no room for it. Those that have
    /// learned nothing are forgotten first.
    pub fn admit(&mut self, key: u64, most: usize, now: Moment) -> Option<&mut Scope> {
        let first = *self.first_key.get_or_insert(key);
        self.until_alone =
            if key == first { self.until_alone.saturating_sub(1) } else { CALLS_ALONE };
        let worth = |key: &u64, scope: &Scope| {
            (*key != first && !scope.is_busy(now)).then(|| (!scope.is_healthy(), scope.last_used))
        };
        let fits = self.table.len() < most
            || self.table.get(&key).is_some()
            || self.table.make_room(most, |key, scope| worth(key, scope));
        fits.then(|| self.get(key))
    }

    /// The scope of a call that has been admitted.
    pub fn get(&mut self, key: u64) -> &mut Scope {
        self.table.get_or_insert_with(key, Box::default)
    }

    pub fn find(&mut self, key: u64) -> Option<&mut Scope> {
        self.table.get_mut(&key).map(|scope| &mut **scope)
    }

    pub fn peek(&self, key: u64) -> Option<&Scope> {
        self.table.get(&key).map(|scope| &**scope)
    }

    pub fn iter(&self) -> impl Iterator<Item = (u64, &Scope)> {
        self.table.iter().map(|(&key, scope)| (key, &**scope))
    }
}
