//! The upstreams that a daemon serves now, and those that a reload has left to finish.

use std::sync::{Arc, PoisonError, RwLock, Weak};

use anyhow::Result;
use paceline::fleet::Fleet;

use super::Served;
use crate::config::Api;

pub struct Upstreams<U> {
    current: RwLock<Vec<Arc<U>>>,
    retired: RwLock<Vec<Weak<U>>>,
}

impl<U: Served> Upstreams<U> {
    pub fn none() -> Self {
        Self { current: RwLock::default(), retired: RwLock::default() }
    }

    pub fn current(&self) -> Vec<Arc<U>> {
        self.current.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Each that may have calls.
    pub fn all(&self) -> Vec<Arc<U>> {
        let retired = self.retired.read().unwrap_or_else(PoisonError::into_inner);
        retired.iter().filter_map(Weak::upgrade).chain(self.current()).collect()
    }

    /// Opens successors to the current ones, and changes nothing yet.
    pub async fn open<S>(
        &self,
        apis: Vec<Api<S>>,
        open: impl AsyncFn(Api<S>, Option<Arc<U>>) -> Result<U>,
    ) -> Result<Vec<Arc<U>>> {
        let mut opened = Vec::new();
        for api in apis {
            let before = self.current().into_iter().find(|old| {
                old.to().name == api.name && old.to().upstream.has_origin_of(&api.upstream)
            });
            opened.push(Arc::new(open(api, before).await?));
        }
        Ok(opened)
    }

    pub fn replace(&self, opened: Vec<Arc<U>>, fleet: Option<&Fleet>) {
        for upstream in &opened {
            upstream.take_over();
            fleet.inspect(|fleet| upstream.join(fleet));
        }
        let mut retired = self.retired.write().unwrap_or_else(PoisonError::into_inner);
        let mut current = self.current.write().unwrap_or_else(PoisonError::into_inner);
        retired.retain(|old| old.strong_count() > 0);
        retired.extend(std::mem::replace(&mut *current, opened).iter().map(Arc::downgrade));
    }
}
