//! Sound as mono samples. Start at [`read`] and [`mel::log_mel`].

pub mod mel;
mod resample;

use std::f64::consts::TAU;
use std::fs::File;
use std::io::{ErrorKind, Read, Seek};
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use symphonia::core::codecs::audio::AudioCodecParameters;
use symphonia::core::codecs::audio::well_known::{CODEC_ID_MP3, CODEC_ID_VORBIS};
use symphonia::core::errors::Error;
use symphonia::core::formats::TrackType;
use symphonia::core::io::{MediaSource, MediaSourceStream, ReadOnlySource};

use resample::Resampler;

pub const ENDINGS: &[&str] = &[".wav", ".flac", ".mp3", ".ogg", ".oga"];

/// The samples per second that speech tokenizers take.
pub const RATE: usize = 16_000;

/// A recording may last four hours, whose samples take 0.9 GB.
pub const MAX_SECONDS: usize = 4 * 3600;

const MP3_FRAME_SAMPLES: u64 = 1152;

/// Makes a sound of two tones and seeded Gaussian noise.
pub fn synthetic(seconds: f64, seed: u64) -> Vec<f32> {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    let length = (seconds * RATE as f64).round() as usize;
    let samples = (0..length).map(|index| {
        0.5 * tone(440.0, index) + 0.3 * tone(880.0, index) + 0.1 * gaussian(&mut rng)
    });
    samples.map(|sample| sample as f32).collect()
}

fn tone(hertz: f64, index: usize) -> f64 {
    (TAU * hertz * index as f64 / RATE as f64).sin()
}

/// Draws a standard normal value by Box and Muller's transform.
fn gaussian(rng: &mut ChaCha8Rng) -> f64 {
    let radius = (-2.0 * (1.0 - rng.random::<f64>()).ln()).sqrt();
    radius * (TAU * rng.random::<f64>()).cos()
}

/// Decodes and resamples a file. Like `s3tokenizer`, it takes the first channel, not the mean.
/// If that is silent, it takes the first that is not: on silence any two models agree.
pub fn read(path: &Path) -> Result<Vec<f32>> {
    with_file(path, |file| {
        let first = decode(file, Some(0), RATE)?;
        match first.first_heard_channel {
            None | Some(0) => Ok(first.samples),
            heard => Ok(decode(File::open(path)?, heard, RATE)?.samples),
        }
    })
}

/// The mean of a file's channels, as librosa and `transformers` take it, at any rate.
pub fn read_mixed(path: &Path, rate: usize) -> Result<Vec<f32>> {
    with_file(path, |file| Ok(decode(file, None, rate)?.samples))
}

fn with_file(path: &Path, decode: impl FnOnce(File) -> Result<Vec<f32>>) -> Result<Vec<f32>> {
    let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    super::guarded("it is damaged", || decode(file)).map_err(|cause| {
        let cause =
            crate::files::with_help(&cause, "give a whole WAV, FLAC, MP3 or Ogg Vorbis file");
        let error = anyhow!("{} is not usable audio: {cause}", path.display());
        super::foreign::explain(path, error)
    })
}

/// Gives the file to the library so that a length that it reports is one that the file states.
fn source(mut file: File) -> Result<Box<dyn MediaSource>> {
    let mut start = [0; 8];
    // Writers often get a WAV's outermost size wrong, and nothing needs it. So it is read as the
    // "unknown" that a pipe gives.
    if file.read_exact(&mut start).is_ok() && start.starts_with(b"RIFF") {
        return Ok(Box::new(ReadOnlySource::new(b"RIFF\xFF\xFF\xFF\xFF".chain(file))));
    }
    file.rewind()?;
    // Ogg states its length at its end. For an MP3 that states none, the library would guess one
    // from the size of a file in which it can seek, and end the sound there.
    if start.starts_with(b"OggS") {
        return Ok(Box::new(file));
    }
    Ok(Box::new(ReadOnlySource::new(file)))
}

struct Decoded {
    samples: Vec<f32>,
    first_heard_channel: Option<usize>,
}

/// With no `channel`, it takes the mean of all.
fn decode(file: File, channel: Option<usize>, wanted_rate: usize) -> Result<Decoded> {
    ensure!(file.metadata()?.len() > 0, "it is empty");
    let stream = MediaSourceStream::new(source(file)?, Default::default());
    let mut reader = symphonia::default::get_probe().probe(
        &Default::default(),
        stream,
        Default::default(),
        Default::default(),
    )?;
    let track = reader.default_track(TrackType::Audio).context("it has no sound")?.clone();
    let codec = track.codec_params.as_ref().and_then(|codec| codec.audio());
    let codec = codec.context("its codec is unknown")?;
    let rate = codec.sample_rate.context("it has no sample rate")? as usize;
    let mut resampler = Resampler::new(rate, wanted_rate)?;
    let mut decoder =
        symphonia::default::get_codecs().make_audio_decoder(codec, &Default::default())?;
    let mut channels: Vec<Vec<f32>> = Vec::new();
    let mut frames = 0;
    let mut first_heard_channel = None;
    loop {
        let packet = match reader.next_packet() {
            Ok(Some(packet)) if packet.track_id != track.id => continue,
            Ok(Some(packet)) => packet,
            Ok(None) => break,
            Err(Error::IoError(cause)) if cause.kind() == ErrorKind::UnexpectedEof => {
                // Ogg marks its last page. The other formats are held against their headers.
                ensure!(codec.codec != CODEC_ID_VORBIS, "it is truncated, and has no last page");
                break;
            }
            Err(cause) => return Err(cause.into()),
        };
        // The library drops whatever follows an MP3's stated length, as it should the padding.
        let padding = u64::from(track.padding.unwrap_or(0));
        ensure!(
            codec.codec != CODEC_ID_MP3 || packet.trim_end.get() <= padding + MP3_FRAME_SAMPLES,
            "it goes on past the length that its header states, as files that were joined do"
        );
        decoder.decode(&packet)?.copy_to_vecs_planar(&mut channels);
        let mut samples = channels.get(channel.unwrap_or(0)).context("it has no channel")?.clone();
        if channel.is_none() {
            for (at, sample) in samples.iter_mut().enumerate() {
                *sample = channels.iter().map(|own| own[at]).sum::<f32>() / channels.len() as f32;
            }
        }
        frames += samples.len();
        ensure!(samples.iter().all(|sample| sample.is_finite()), "a sample is not a finite number");
        ensure!(
            frames / rate <= MAX_SECONDS,
            "it is over the limit of {} hours\nhelp: cut it into parts",
            MAX_SECONDS / 3600
        );
        resampler.push(&samples);
        let mut earlier_channels = channels.iter().take(first_heard_channel.unwrap_or(usize::MAX));
        first_heard_channel =
            earlier_channels.position(|samples| is_heard(samples)).or(first_heard_channel);
    }
    if let Some(stated) = track.num_frames
        && !was_piped(codec, channels.len(), stated)
    {
        check_length(codec, frames as u64, stated)?;
    }
    Ok(Decoded { samples: resampler.finish(), first_heard_channel })
}

/// Whether any sample is above -60 dB. Dither stays below that.
fn is_heard(samples: &[f32]) -> bool {
    samples.iter().any(|sample| sample.abs() > 1e-3)
}

/// A WAV that was written to a pipe states the greatest size that its header can hold.
fn was_piped(codec: &AudioCodecParameters, channels: usize, stated_frames: u64) -> bool {
    let frame_bytes = channels as u64 * u64::from(codec.bits_per_sample.unwrap_or(0)) / 8;
    stated_frames.saturating_mul(frame_bytes) >= 0x7FFF_0000
}

/// Refuses a file that has fewer frames than its header states.
fn check_length(codec: &AudioCodecParameters, frames: u64, stated: u64) -> Result<()> {
    // Some writers count their own header as sound: a WAV's few bytes, or one frame of an MP3.
    let header_frames = if codec.codec == CODEC_ID_MP3 { MP3_FRAME_SAMPLES } else { 64 };
    let slack = if frames > 10 * header_frames { header_frames } else { 0 };
    ensure!(stated <= frames + slack, "it is truncated, with {frames} of its {stated} samples");
    Ok(())
}
