//! A worker that stays from one untimed request to the next. Start at [`Staying`].

use anyhow::Result;

use super::signals::Suspended;
use super::{Ending, Launch, Process};
use crate::machine;
use crate::protocol::{Reply, Request};

/// It is stopped between requests, because idle thread pools spin.
pub struct Staying(Process);

impl Staying {
    pub fn start(launch: &Launch) -> Result<Self> {
        Process::start(launch).map(Self)
    }

    /// Also gives the worker back, if it has stayed.
    pub fn ask(mut self, request: Request) -> (Ending, Option<Self>) {
        let reply = self.exchange(&Request { stays: true, ..request });
        let stays = reply.as_ref().is_ok_and(|reply| reply.stays);
        let ending = Ending {
            reply: reply.map_err(Into::into),
            stderr: self.0.stderr().clone(),
            takes_turns: false,
            had_company: false,
            probes: None,
            machine: None,
        };
        (ending, stays.then_some(self))
    }

    fn exchange(&mut self, request: &Request) -> Result<Reply> {
        let mut reply = Reply::default();
        self.0.restart_clock();
        self.0.send(request)?;
        self.0.resume();
        while !reply.stays {
            match self.0.next_line() {
                Ok(Some(line)) => {
                    drop(reply.take(&line).map_err(|error| self.0.stderr().explain(error))?)
                }
                Ok(None) => return Ok(reply),
                // Nothing is being timed.
                Err(error) if error.is::<Suspended>() => {}
                Err(error) => return Err(error),
            }
        }
        self.0.suspend();
        Ok(reply)
    }

    pub fn resident_bytes(&self) -> u64 {
        machine::resident_bytes(self.0.id())
    }

    /// Lets it close its model. Its answers are in, so how that goes makes no difference.
    pub fn dismiss(mut self) {
        if self.0.send(&()).is_ok() {
            self.0.resume();
            while let Ok(Some(_)) = self.0.next_line() {}
        }
    }
}
