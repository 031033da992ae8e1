//! Takes in one streamed answer, and notes when its tokens come. Start at [`read`].

use std::io::BufRead;
use std::time::Instant;

use indexmap::IndexMap;
use serde_json::Value;
use sse_core::{SseDecoder, SseEvent};

use super::body::Body;
use super::client::to_fault;
use super::pace::{Arrival, Pace};
use super::wire::{self, Choice, Chunk};
use crate::task::generate::served::reply::{Step, ToolCall};
use crate::task::generate::served::server::Completion;
use crate::task::{Answer, Usage};
use crate::value::{Fault, FaultKind};

/// No token has this much text.
const BYTES_A_TOKEN: usize = 256;
/// A request that sets no limit is taken to have this one.
const MOST_TOKENS: usize = 1 << 17;

/// An answer counts only if it is whole: it has a reason for its end, and no error.
pub fn read(reader: &mut impl BufRead, body: &Body, sent: Instant) -> Result<Completion, Fault> {
    let mut decoder = SseDecoder::new();
    let mut stream = Stream::default();
    let most_tokens = body.most_tokens().unwrap_or(MOST_TOKENS);
    loop {
        let mut bytes = reader.fill_buf().map_err(|cause| to_fault(cause.into()))?;
        let now = Instant::now();
        let length = bytes.len();
        if length == 0 {
            return stream.finish(now, body);
        }
        while let Some(event) = decoder.next(&mut bytes) {
            let event =
                event.map_err(|cause| Fault::new(FaultKind::Unreadable, cause.to_string()))?;
            let SseEvent::Message(message) = event else { continue };
            match (&*message.event, message.data.trim()) {
                ("error", data) => {
                    return Err(Fault::new(FaultKind::InStream, wire::error_message(data)));
                }
                (_, "[DONE]") => return stream.finish(now, body),
                ("message", data) if !data.is_empty() => stream.take(data, sent, now)?,
                _ => {}
            }
        }
        reader.consume(length);
        stream.check_length(most_tokens)?;
    }
}

#[derive(Default)]
struct Stream {
    reasoning: String,
    answer: String,
    /// The name and the arguments so far of each call of a tool, by its index.
    calls: IndexMap<u64, (String, String)>,
    steps: Vec<Step>,
    arrivals: Vec<Arrival>,
    /// How many of those had text.
    chunks: usize,
    first_text: Option<Instant>,
    /// When the first text came that was more than white space, and how many arrivals came before.
    first_word: Option<(Instant, usize)>,
    reason: Option<String>,
    usage: Option<Usage>,
    version: Option<String>,
}

impl Stream {
    fn take(&mut self, data: &str, sent: Instant, now: Instant) -> Result<(), Fault> {
        let chunk: Chunk = serde_json::from_str(data)
            .map_err(|cause| Fault::new(FaultKind::Unreadable, format!("{cause}, in: {data}")))?;
        if chunk.is_error() {
            return Err(Fault::new(FaultKind::InStream, wire::error_message(data)));
        }
        let usage = chunk.usage();
        self.usage = usage.or(self.usage);
        self.version = chunk.system_fingerprint.or(self.version.take());
        for choice in chunk.choices.into_iter().flatten() {
            let has_text = self.take_text(&choice);
            let reason = choice.finish_reason.as_ref().filter(|reason| !reason.is_empty());
            if has_text && self.first_word.is_none() && self.has_a_word() {
                self.first_word = Some((now, self.arrivals.len()));
            }
            // A chunk that only names the role comes before the prompt is even read.
            if has_text || (reason.is_none() && !choice.names_role()) {
                let ms = (now - sent).as_secs_f64() * 1e3;
                self.arrivals.push(Arrival {
                    ms,
                    has_text,
                    tokens_so_far: usage.map(|own| own.new),
                });
            }
            if has_text {
                self.chunks += 1;
                self.first_text.get_or_insert(now);
            }
            self.reason = reason.cloned().or(self.reason.take());
            self.steps.extend(choice.logprobs.into_iter().flat_map(wire::Logprobs::into_steps));
        }
        Ok(())
    }

    fn has_a_word(&self) -> bool {
        !(self.reasoning.trim().is_empty()
            && self.answer.trim().is_empty()
            && self.calls.is_empty())
    }

    /// White space may be a token. If the first word is long in coming, it only kept the line open.
    fn drop_filler(&mut self) {
        let Some((moment, blanks @ 1..)) = self.first_word else { return };
        let [word, .., last] = &self.arrivals[blanks..] else { return };
        let gap = (last.ms - word.ms) / (self.arrivals.len() - blanks - 1) as f64;
        if word.ms - self.arrivals[blanks - 1].ms > 3.0 * gap {
            self.arrivals.drain(..blanks);
            self.first_text = Some(moment);
        }
    }

    /// Returns whether there was any.
    fn take_text(&mut self, choice: &Choice) -> bool {
        let before = self.reasoning.len() + self.answer.len();
        choice.add_reasoning_to(&mut self.reasoning);
        choice.add_answer_to(&mut self.answer);
        for part in choice.tool_calls() {
            let index = part["index"].as_u64().unwrap_or(self.calls.len() as u64);
            let (name, arguments) = self.calls.entry(index).or_default();
            name.extend(part["function"]["name"].as_str());
            match &part["function"]["arguments"] {
                Value::Null => {}
                Value::String(text) => arguments.push_str(text),
                parsed => arguments.push_str(&parsed.to_string()),
            }
        }
        self.reasoning.len() + self.answer.len() > before || !choice.tool_calls().is_empty()
    }

    /// Some servers leave reasoning out of `max_tokens`, or split tokens, so the bound is generous.
    fn check_length(&self, max_tokens: usize) -> Result<(), Fault> {
        let most = max_tokens.saturating_mul(8).saturating_add(1024);
        let bytes = self.reasoning.len() + self.answer.len();
        if self.chunks.max(self.steps.len()).max(bytes / BYTES_A_TOKEN) > most {
            let detail = format!(
                "it went on for {} chunks, when {max_tokens} tokens were asked for",
                self.chunks
            );
            return Err(Fault::new(FaultKind::Endless, detail));
        }
        Ok(())
    }

    /// Returns why it ended, if that was as it should be.
    fn check_ending(&self, body: &Body) -> Result<&str, Fault> {
        let Some(reason) = self.reason.as_deref() else {
            let detail =
                format!("it ended after {} chunks of text, with no `finish_reason`", self.chunks);
            return Err(Fault::new(FaultKind::Cut, detail));
        };
        let told = format!("its `finish_reason` was \"{reason}\"");
        let counts = self.usage.map(|usage| usage.new).zip(body.most_tokens());
        // Pushed past its end, a model may make only special tokens, each an empty chunk.
        let is_all_special = body.ignores_end()
            && counts
                .is_some_and(|(tokens, most)| tokens == most && self.arrivals.len() + 1 >= most);
        let (kind, detail) = match (reason, counts) {
            ("abort" | "error", _) => (FaultKind::InStream, told),
            ("content_filter", _) => (FaultKind::Filtered, told),
            ("repetition", _) => (FaultKind::Short, told),
            _ if self.chunks == 0 && !is_all_special => {
                (FaultKind::Empty, format!("it had no text, and {told}"))
            }
            ("length", Some((tokens, most))) if tokens + 1 < most => {
                (FaultKind::Short, format!("{told} after {tokens} of {most} tokens"))
            }
            _ => return Ok(reason),
        };
        Err(Fault::new(kind, detail))
    }

    fn check_count(&self, usage: Usage, body: &Body) -> Result<(), Fault> {
        let Usage { new, prompt, cached, reasoning } = usage;
        let bytes = self.reasoning.len() + self.answer.len();
        // Some servers leave reasoning out of the limit, and a few count an end token beyond it.
        let most = body.most_tokens().filter(|_| self.reasoning.is_empty());
        let detail = match (most, cached) {
            (Some(most), _) if new > most + reasoning + 2 => {
                format!("it counts {new} new tokens, and at most {most} were asked for")
            }
            (_, Some(cached)) if prompt > 0 && cached > prompt => {
                format!("it counts {cached} cached tokens in a prompt of {prompt}")
            }
            // A gateway may split a token, but not each of them.
            _ if self.chunks > 2 * new + 2 || bytes > BYTES_A_TOKEN * new => {
                format!("it counts {new} new tokens in {} chunks, of {bytes} bytes", self.chunks)
            }
            _ => return Ok(()),
        };
        Err(Fault::new(FaultKind::Miscounted, detail))
    }

    fn finish(mut self, end: Instant, body: &Body) -> Result<Completion, Fault> {
        let reason = self.check_ending(body)?;
        let (has_stopped, is_at_limit) = (reason == "stop", reason == "length");
        if let Some(usage) = self.usage {
            self.check_count(usage, body)?;
        }
        if self.calls.is_empty() {
            body.check_format(&self.answer)?;
        }
        let tool_calls = self.calls.values().map(|(name, arguments)| {
            // A tool without parameters may be called with no text at all.
            let text = if arguments.is_empty() { "{}" } else { arguments };
            ToolCall {
                name: name.clone(),
                arguments: serde_json::from_str(text).unwrap_or(text.into()),
            }
        });
        let tool_calls: Vec<ToolCall> = tool_calls.collect();
        if !is_at_limit {
            body.check_calls(&tool_calls)?;
        }
        self.drop_filler();
        let has_reasoning = !self.reasoning.is_empty();
        let hidden = |usage: Usage| if has_reasoning { 0 } else { usage.reasoning };
        let streamed = self.usage.map(|usage| usage.new.saturating_sub(hidden(usage)));
        let pace = Pace::of(&self.arrivals, streamed);
        let tokens = self.usage.map_or(self.chunks, |usage| usage.new);
        let answer = Answer {
            first_token: self.first_text.unwrap_or(end),
            per_token_ms: if let Pace::PerTokenMs(ms) = pace { Some(ms) } else { None },
            is_in_one_piece: pace == Pace::InOnePiece && self.calls.is_empty(),
            end,
            chunks: self.chunks,
            usage: self.usage,
            ended_early: body.ignores_end()
                && has_stopped
                && body.most_tokens().is_some_and(|most| tokens < most),
            was_sent_before: false,
        };
        Ok(Completion {
            answer,
            reasoning_bytes: self.reasoning.len(),
            text: self.reasoning + &self.answer,
            is_cut: is_at_limit,
            tool_calls,
            steps: self.steps,
            is_greedy: body.is_greedy(),
            version: self.version,
        })
    }
}

#[cfg(test)]
mod tests {
    use std::io::BufReader;

    use proptest::proptest;
    use proptest::sample::{Index, select};
    use serde_json::json;

    use super::*;

    const STREAM: &str = ": ping\n\n\
        data: {\"choices\":[{\"delta\":{\"role\":\"assistant\",\"content\":null}}]}\n\n\
        data: {\"choices\":[{\"delta\":{\"reasoning\":\"hm, \"}}],\"usage\":{\"completion_tokens\":0}}\n\n\
        data:{\"choices\":[{\"delta\":{\"content\":\"né\"},\"finish_reason\":\"length\"}]}\n\n\
        data: {\"choices\":[],\"usage\":{\"prompt_tokens\":7,\"completion_tokens\":3}}\n\n\
        data: [DONE]\n\n";

    fn read_in_pieces(bytes: &[u8], piece: usize) -> Result<Completion, Fault> {
        let body = Body(json!({ "max_tokens": 3 }));
        read(&mut BufReader::with_capacity(piece, bytes), &body, Instant::now())
    }

    proptest! {
        #![proptest_config(crate::stats::seeded(200))]

        #[test]
        fn a_stream_reads_the_same_in_any_pieces(piece in 1..90_usize, end in select(&["\n", "\r\n", "\r"][..])) {
            let completion = read_in_pieces(STREAM.replace('\n', end).as_bytes(), piece).unwrap();

            assert_eq!(completion.text, "hm, né");
            assert_eq!([completion.answer.chunks, completion.answer.new_tokens()], [2, 3]);
        }

        #[test]
        fn a_stream_that_is_cut_before_its_reason_is_no_answer(cut: Index) {
            let before = &STREAM.as_bytes()[..STREAM.find("length").unwrap()];
            let fault = read_in_pieces(&before[..cut.index(before.len())], 64).err().unwrap();

            assert_eq!(fault.kind, FaultKind::Cut);
        }
    }
}
