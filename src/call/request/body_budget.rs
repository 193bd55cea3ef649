//! One budget for the memory that bodies take.

use std::collections::HashMap;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, LazyLock, Mutex};
use std::task::{Poll, Waker};

use bytes::Bytes;
use slab::Slab;

use crate::types::{Refusal, RefusalReason, lock};

#[derive(Default)]
pub(in crate::call) struct BodyBudget {
    total: AtomicUsize,
    /// Calls that wait for the rest of their body or for admission. Only they can be turned away.
    waiting: Mutex<Slab<(Arc<Share>, Waker)>>,
}

impl BodyBudget {
    pub(in crate::call) fn of_process() -> Arc<Self> {
        static SHARED: LazyLock<Arc<BodyBudget>> = LazyLock::new(Arc::default);
        SHARED.clone()
    }
}

/// One call's part of the budget. It is given back when the last clone is dropped.
#[derive(Clone, Default)]
pub(crate) struct BodyHold(Option<Arc<Share>>);

struct Share {
    budget: Arc<BodyBudget>,
    limit: usize,
    tenant: Option<Arc<str>>,
    bytes: AtomicUsize,
    shed: AtomicBool,
}

impl BodyHold {
    pub(in crate::call) fn open(&mut self, budget: &Arc<BodyBudget>, limit: usize, tenant: &Option<Arc<str>>) {
        self.0.get_or_insert_with(|| {
            let (budget, tenant) = (budget.clone(), tenant.clone());
            Arc::new(Share { budget, limit, tenant, bytes: 0.into(), shed: false.into() })
        });
    }

    /// Says how much the call now holds, and makes room for that at the cost of larger holders.
    pub(in crate::call) fn resize(&self, bytes: usize) -> Result<(), Refusal> {
        let Some(share) = &self.0 else { return Ok(()) };
        // Calls that have been sent cannot be shed, so the last eighth is kept for small ones.
        let ceiling = if bytes <= share.limit / 1024 { share.limit } else { share.limit - share.limit / 8 };
        if bytes > ceiling {
            share.shed();
            return Err(Refusal { limit: Some(ceiling as u64), ..Refusal::new(RefusalReason::BodyTooLarge) });
        }
        if share.set(bytes) < bytes && share.budget.total.load(Relaxed) > ceiling {
            share.make_room(ceiling);
        }
        share.check()
    }

    /// Another part of the same budget, which can outlast the request's.
    pub(in crate::call) fn for_answer(&self) -> Self {
        let mut hold = Self::default();
        self.0.iter().for_each(|share| hold.open(&share.budget, share.limit, &share.tenant));
        hold
    }

    /// Takes room for an answer if there is some. Large answers leave the last quarter to requests and small answers.
    pub(in crate::call) fn try_resize(&self, bytes: usize) -> bool {
        let Some(share) = &self.0 else { return true };
        let ceiling = if bytes <= share.limit / 1024 { share.limit } else { share.limit - share.limit / 4 };
        let before = share.set(bytes.min(share.limit));
        let fits = bytes <= before || share.budget.total.load(Relaxed) <= ceiling;
        if !fits {
            share.set(before);
        }
        fits
    }

    /// Counts the bytes for as long as anyone holds a part of them.
    pub(in crate::call) fn until_dropped(self, bytes: Bytes) -> Bytes {
        struct HeldBytes {
            bytes: Bytes,
            _hold: BodyHold,
        }

        impl AsRef<[u8]> for HeldBytes {
            fn as_ref(&self) -> &[u8] {
                &self.bytes
            }
        }

        self.0.iter().for_each(|share| _ = share.set(bytes.len()));
        Bytes::from_owner(HeldBytes { bytes, _hold: self })
    }

    /// Waits for `work`, unless the call has to make room for smaller holders first.
    pub(in crate::call) async fn unless_shed<F: Future>(&self, mut work: Pin<&mut F>) -> Result<F::Output, Refusal> {
        let Some(share) = &self.0 else { return Ok(work.await) };
        let mut listed = None;
        poll_fn(|cx| {
            listed = None;
            share.check()?;
            let polled = work.as_mut().poll(cx);
            if polled.is_pending() {
                listed =
                    Some(WaitingPlace(share, lock(&share.budget.waiting).insert((share.clone(), cx.waker().clone()))));
            }
            Poll::Ready(Ok(std::task::ready!(polled)))
        })
        .await
    }
}

/// A place among the waiting.
struct WaitingPlace<'a>(&'a Share, usize);

impl Drop for WaitingPlace<'_> {
    fn drop(&mut self) {
        let _dropped_outside_the_lock = lock(&self.0.budget.waiting).try_remove(self.1);
    }
}

impl Share {
    /// Returns what it held before.
    fn set(&self, bytes: usize) -> usize {
        let before = self.bytes.swap(bytes, Relaxed);
        self.budget.total.fetch_add(bytes.wrapping_sub(before), Relaxed);
        before
    }

    fn shed(&self) -> usize {
        self.shed.store(true, Relaxed);
        self.set(0)
    }

    fn check(&self) -> Result<(), Refusal> {
        if self.shed.load(Relaxed) {
            return Err(Refusal { limit: Some(self.limit as u64), ..Refusal::new(RefusalReason::QueueFull) });
        }
        Ok(())
    }

    fn make_room(&self, ceiling: usize) {
        let waiting = lock(&self.budget.waiting);
        let total = || self.budget.total.load(Relaxed);
        let mut by_tenant: HashMap<_, Vec<_>> = HashMap::new();
        for (share, waker) in waiting.iter().map(|(_, (share, waker))| (&**share, Some(waker))).chain([(self, None)]) {
            by_tenant.entry(&share.tenant).or_default().push((share.bytes.load(Relaxed), share, waker));
        }
        let mut tenants: Vec<_> = by_tenant.into_values().collect();
        tenants.sort_by_cached_key(|calls| std::cmp::Reverse(calls.iter().map(|call| call.0).sum::<usize>()));
        let mut woken = Vec::new();
        for mut calls in tenants {
            if total() <= ceiling || self.shed.load(Relaxed) {
                break;
            }
            calls.sort_by_key(|call| call.0);
            // Freeing more than is needed makes this search rare, but is not worth a much smaller call.
            let large = calls.last().map_or(0, |call| call.0 / 2);
            let must_go = |bytes: usize| match total() {
                total if total > ceiling && !self.shed.load(Relaxed) => true,
                total => total > ceiling - ceiling / 64 && bytes > large,
            };
            while let Some((_, share, waker)) = calls.pop_if(|call| must_go(call.0)) {
                share.shed();
                woken.extend(waker.cloned());
            }
        }
        drop(waiting);
        woken.into_iter().for_each(Waker::wake);
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.set(0);
    }
}
