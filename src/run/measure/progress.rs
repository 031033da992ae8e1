//! What stderr shows while cells are measured: a bar on a terminal, plain lines elsewhere.
//!
//! It is drawn between processes only, never by a timer: the parent must keep off the CPU.

use std::time::{Duration, Instant};

use indicatif::{HumanDuration, ProgressBar, ProgressStyle};

use crate::console;

pub struct Progress {
    bar: ProgressBar,
    began: Instant,
    done: usize,
    shown_tenth: Option<usize>,
    quiet: bool,
}

impl Progress {
    pub fn new(quiet: bool) -> Self {
        let style = ProgressStyle::with_template("{bar:24} {pos}/{len} {wide_msg}")
            .unwrap_or(ProgressStyle::default_bar());
        Self {
            bar: ProgressBar::new(0).with_style(style),
            began: Instant::now(),
            done: 0,
            shown_tenth: None,
            quiet,
        }
    }

    /// Announces a process of the cell `id`, in a run of `total` processes.
    pub fn start(&mut self, id: &str, total: usize) {
        if self.quiet {
            return;
        }
        // A process that is tried again was not counted in the total.
        self.done = self.done.min(total.saturating_sub(1));
        let left = total - self.done;
        let each = self
            .began
            .elapsed()
            .checked_div(self.done as u32)
            .filter(|each| *each > Duration::ZERO);
        let time = each
            .map_or(String::new(), |each| format!(", {} left", HumanDuration(each * left as u32)));
        let message = format!("{}{time}", console::label(id));
        self.done += 1;
        self.show(self.done, total, message);
    }

    /// Tells how many of an input's items the untimed pass has done. Plain lines come by tenths.
    pub fn show_items(&mut self, input: &str, done: usize, total: usize) {
        let tenth = 10 * done / total.max(1);
        let is_new = self.shown_tenth.replace(tenth) != Some(tenth);
        let message = format!("{}: the untimed pass", console::label(input));
        if !self.quiet && (is_new || !self.bar.is_hidden()) {
            self.show(done, total, message);
        }
    }

    fn show(&self, done: usize, total: usize, message: String) {
        if self.bar.is_hidden() || console::is_verbose() {
            console::say(&format!("[{done}/{total}] {message}"));
        } else {
            self.bar.set_length(total as u64);
            self.bar.set_position(done.saturating_sub(1) as u64);
            self.bar.set_message(message);
            self.bar.force_draw();
        }
    }

    pub fn say(&self, line: &str) {
        self.bar.suspend(|| console::say(line));
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
