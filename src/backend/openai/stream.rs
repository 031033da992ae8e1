//! Takes in one streamed answer, and notes when its tokens come. Start at [`read`].

use std::io::BufRead;
use std::time::Instant;

use sse_core::{SseDecoder, SseEvent};

use super::client::to_fault;
use super::wire::{self, Choice, Chunk};
use crate::task::generate::{Completion, Prompt, Step};
use crate::task::{Answer, Usage};
use crate::value::{Fault, FaultKind};

/// No token has this much text.
const BYTES_A_TOKEN: usize = 256;

/// An answer counts only if it has a reason for its end, and no error.
pub fn read(body: &mut impl BufRead, settings: &Prompt) -> Result<Completion, Fault> {
    let mut decoder = SseDecoder::new();
    let mut stream = Stream::default();
    loop {
        let mut bytes = body.fill_buf().map_err(|cause| to_fault(cause.into()))?;
        let now = Instant::now();
        let length = bytes.len();
        if length == 0 {
            return stream.finish(now, settings);
        }
        while let Some(event) = decoder.next(&mut bytes) {
            let event =
                event.map_err(|cause| Fault::new(FaultKind::Unreadable, cause.to_string()))?;
            let SseEvent::Message(message) = event else { continue };
            match (&*message.event, message.data.trim()) {
                ("error", data) => {
                    return Err(Fault::new(FaultKind::InStream, wire::error_message(data)));
                }
                (_, "[DONE]") => return stream.finish(now, settings),
                ("message", data) if !data.is_empty() => stream.take(data, now)?,
                _ => {}
            }
        }
        body.consume(length);
        stream.check_length(settings.max_new_tokens)?;
    }
}

#[derive(Default)]
struct Stream {
    text: String,
    has_reasoning: bool,
    steps: Vec<Step>,
    chunks: usize,
    first_text: Option<Instant>,
    last_text: Option<Instant>,
    /// Why it ended, and when the server said so.
    ending: Option<(String, Instant)>,
    usage: Option<Usage>,
    version: Option<String>,
}

impl Stream {
    fn take(&mut self, data: &str, now: Instant) -> Result<(), Fault> {
        let chunk: Chunk = serde_json::from_str(data)
            .map_err(|cause| Fault::new(FaultKind::Unreadable, format!("{cause}, in: {data}")))?;
        if chunk.is_error() {
            return Err(Fault::new(FaultKind::InStream, wire::error_message(data)));
        }
        self.usage = chunk.usage().or(self.usage);
        self.version = chunk.system_fingerprint.or(self.version.take());
        chunk.choices.into_iter().flatten().try_for_each(|choice| self.take_choice(choice, now))
    }

    fn take_choice(&mut self, choice: Choice, now: Instant) -> Result<(), Fault> {
        let length = self.text.len();
        choice.add_text_to(&mut self.text);
        self.has_reasoning |= !choice.reasoning().is_empty();
        // A chunk that only names the role comes before the prompt is even read.
        if self.text.len() > length {
            self.chunks += 1;
            self.first_text.get_or_insert(now);
            self.last_text = Some(now);
        }
        self.steps.extend(choice.logprobs.into_iter().flat_map(wire::Logprobs::into_steps));
        match choice.finish_reason.filter(|reason| !reason.is_empty()) {
            Some(reason) if reason == "abort" || reason == "error" => {
                return Err(Fault::new(
                    FaultKind::InStream,
                    format!("its `finish_reason` was \"{reason}\""),
                ));
            }
            Some(reason) => self.ending = Some((reason, now)),
            None => {}
        }
        Ok(())
    }

    /// Some servers leave reasoning out of `max_tokens`, or split tokens, so the bound is generous.
    fn check_length(&self, max_tokens: usize) -> Result<(), Fault> {
        let most = max_tokens.saturating_mul(8).saturating_add(1024);
        if self.chunks.max(self.steps.len()).max(self.text.len() / BYTES_A_TOKEN) > most {
            let detail = format!(
                "it went on for {} chunks, when {max_tokens} tokens were asked for",
                self.chunks
            );
            return Err(Fault::new(FaultKind::Endless, detail));
        }
        Ok(())
    }

    fn finish(self, end: Instant, settings: &Prompt) -> Result<Completion, Fault> {
        let Some((reason, ended)) = self.ending else {
            let detail =
                format!("it ended after {} chunks of text, with no `finish_reason`", self.chunks);
            return Err(Fault::new(FaultKind::Cut, detail));
        };
        let tokens = self.usage.map_or(self.chunks, |usage| usage.new);
        // Only a model that ends at once has a token and no text.
        if tokens == 0 || (self.chunks == 0 && (reason != "stop" || tokens > 1)) {
            return Err(Fault::new(
                FaultKind::Empty,
                format!("it had no text, and its `finish_reason` was \"{reason}\""),
            ));
        }
        // An end token is counted, and comes one step after the last text.
        let has_end_token = reason == "stop" && tokens == self.chunks + 1;
        let answer = Answer {
            first_token: self.first_text.unwrap_or(ended),
            last_token: self
                .last_text
                .map_or(ended, |last| if has_end_token { last.max(ended) } else { last }),
            end,
            chunks: self.chunks,
            usage: self.usage,
            ended_early: settings.ignore_eos
                && reason == "stop"
                && tokens < settings.max_new_tokens,
        };
        let Self { text, has_reasoning, steps, version, .. } = self;
        Ok(Completion { answer, text, has_reasoning, steps, version })
    }
}

#[cfg(test)]
mod tests {
    use std::io::BufReader;

    use proptest::proptest;
    use proptest::sample::{Index, select};
    use serde::Deserialize;
    use serde_json::json;

    use super::*;

    const STREAM: &str = ": ping\n\n\
        data: {\"choices\":[{\"delta\":{\"role\":\"assistant\",\"content\":null}}]}\n\n\
        data: {\"choices\":[{\"delta\":{\"reasoning\":\"hm, \"}}],\"usage\":{\"completion_tokens\":0}}\n\n\
        data:{\"choices\":[{\"delta\":{\"content\":\"né\"},\"finish_reason\":\"length\"}]}\n\n\
        data: {\"choices\":[],\"usage\":{\"prompt_tokens\":7,\"completion_tokens\":3}}\n\n\
        data: [DONE]\n\n";

    fn read_in_pieces(bytes: &[u8], piece: usize) -> Result<Completion, Fault> {
        let settings = json!({
            "prompt": "", "max_new_tokens": 3, "temperature": 0, "top_p": 1, "ignore_eos": false, "chat": true,
        });
        read(&mut BufReader::with_capacity(piece, bytes), &Prompt::deserialize(settings).unwrap())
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
