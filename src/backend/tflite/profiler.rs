//! LiteRT's own profiler. Start at [`Profiler`].

use std::marker::PhantomData;

use anyhow::Result;

use super::api::{self, Api, Handle, Owned, ProfiledEvent};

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

    /// The operators of the first subgraph that have run. Those of others are inside them.
    pub fn take_events(&self) -> Result<Vec<Event>> {
        // SAFETY: there is room for `count` events, and each tag is a C string of the profiler's.
        unsafe {
            let count = self.api.GetNumProfilerEvents(self.handle)?;
            let mut events = vec![ProfiledEvent::EMPTY; count.max(1) as usize];
            self.api.GetProfilerEvents(self.handle, events.len() as i32, events.as_mut_ptr())?;
            let operators = events.into_iter().filter_map(|event| {
                let kind = match event.kind {
                    2 if event.metadata[1] == 0 => EventKind::Node,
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
