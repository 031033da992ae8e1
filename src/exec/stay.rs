//! A worker that stays from one untimed request to the next. Start at [`Staying`].

use anyhow::Result;
use itertools::Itertools;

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

    /// Has the workers answer side by side. Also gives each back, if it has stayed.
    pub fn ask_each(asked: Vec<(Self, Request)>) -> Vec<(Ending, Option<Self>)> {
        let mut exchanges = asked.into_iter().map(Exchange::open).collect_vec();
        loop {
            let mut open = exchanges.iter_mut().filter(|own| own.is_open).collect_vec();
            if open.is_empty() {
                return exchanges.into_iter().map(Exchange::end).collect();
            }
            let mut processes = open.iter_mut().map(|own| &mut own.process).collect_vec();
            let (at, line) = Process::next_line_of_any(&mut processes);
            open[at].take(line);
        }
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

/// One request, while it is being answered.
struct Exchange {
    process: Process,
    reply: Result<Reply>,
    is_open: bool,
}

impl Exchange {
    fn open((Staying(mut process), request): (Staying, Request)) -> Self {
        process.restart_clock();
        let sent = process.send(&Request { stays: true, ..request });
        process.resume();
        Self { process, is_open: sent.is_ok(), reply: sent.map(|()| Reply::default()) }
    }

    fn take(&mut self, line: Result<Option<Vec<u8>>>) {
        let Ok(reply) = &mut self.reply else { return };
        let is_open = match line {
            Ok(Some(line)) => match reply.take(&line) {
                Ok(_) => Ok(!reply.stays),
                Err(error) => Err(self.process.stderr().explain(error)),
            },
            Ok(None) => Ok(false),
            // Nothing is being timed.
            Err(error) if error.is::<Suspended>() => Ok(true),
            Err(error) => Err(error),
        };
        self.is_open = matches!(is_open, Ok(true));
        if let Err(error) = is_open {
            self.reply = Err(error);
        }
        if !self.is_open {
            self.process.suspend();
        }
    }

    fn end(self) -> (Ending, Option<Staying>) {
        let stays = self.reply.as_ref().is_ok_and(|reply| reply.stays);
        let ending = Ending {
            reply: self.reply.map_err(Into::into),
            stderr: self.process.stderr().clone(),
            takes_turns: false,
            had_company: false,
            probes: None,
            machine: None,
        };
        (ending, stays.then_some(Staying(self.process)))
    }
}
