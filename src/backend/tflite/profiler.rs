//! LiteRT's own profiler. Start at [`Profiler`].

use std::marker::PhantomData;

use anyhow::{Result, ensure};

use super::api::{self, Api, Handle, Owned, ProfiledEvent};

/// LiteRT 2.4.1 keeps so many events, and silently loses the rest.
const MOST_EVENTS: usize = 512 * 1024;

/// It belongs to a model that was compiled with profiling on.
pub struct Profiler<'a> {
    api: &'static Api,
    handle: Handle,
    compiled: PhantomData<&'a Owned>,
}

pub struct Event {
    pub kind: EventKind,
    pub tag: String,
    /// For [`EventKind::Node`], its index in the graph.
    pub node: usize,
    pub microseconds: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub enum EventKind {
    Node,
    InDelegate,
}

impl<'a> Profiler<'a> {
    /// # Safety
    /// `compiled` is a compiled model.
    pub unsafe fn of(api: &'static Api, compiled: &'a Owned) -> Result<Self> {
        // SAFETY: the caller vouches for the model, which owns the profiler.
        let handle = unsafe { api.CompiledModelGetProfiler(compiled.handle()) }?;
        Ok(Self { api, handle, compiled: PhantomData })
    }

    /// Forgets what it has recorded, and records from now on.
    pub fn start(&self) -> Result<()> {
        // SAFETY: the profiler lives as long as its model.
        unsafe {
            self.api.ResetProfiler(self.handle)?;
            Ok(self.api.StartProfiler(self.handle)?)
        }
    }

    /// The operators of this subgraph that have run. Those of others, such as a loop's body, are
    /// inside them, and so are counted already.
    pub fn take_events(&self, subgraph: usize) -> Result<Vec<Event>> {
        // SAFETY: there is room for `count` events, and each tag is a C string of the profiler's.
        unsafe {
            let count = self.api.GetNumProfilerEvents(self.handle)?;
            ensure!(
                (count as usize) < MOST_EVENTS,
                "a call runs more operators than LiteRT's profiler can record\n\
                 help: give the model an input on which its loops are shorter"
            );
            let mut events = vec![ProfiledEvent::EMPTY; count.max(1) as usize];
            self.api.GetProfilerEvents(self.handle, events.len() as i32, events.as_mut_ptr())?;
            let own = events.into_iter().filter(|event| event.metadata[1] == subgraph as u64);
            let operators = own.filter_map(|event| {
                let kind = match event.kind {
                    2 => EventKind::Node,
                    4 | 8 => EventKind::InDelegate,
                    _ => return None,
                };
                Some(Event {
                    kind,
                    tag: api::text(event.tag),
                    node: event.metadata[0] as usize,
                    microseconds: event.elapsed_us,
                })
            });
            Ok(operators.collect())
        }
    }
}
