"""Seeded sounds for the speech tests and their fixtures. NumPy and the standard library only."""

import wave

import numpy as np

RATE = 16000


def babble(seconds, rate=RATE, seed=0):
    """Syllables of random length, pitch and formants over a faint hiss, as samples in [-1, 1].

    Nothing repeats, so audio that is lost or shifted changes the tokens. A shorter recording is
    the start of a longer one.
    """
    # RandomState's streams are frozen across NumPy's versions; default_rng's are not.
    random, count = np.random.RandomState(seed), round(seconds * rate)
    parts, made = [np.zeros(0)], 0
    while made < count:
        parts.append(_syllable(random, rate))
        made += len(parts[-1])
    return np.concatenate(parts)[:count]


def _syllable(random, rate):
    count = int(random.uniform(0.06, 0.3) * rate)
    kind = random.uniform()
    source = random.standard_normal(count)
    if kind < 0.7:
        cycles = np.cumsum(np.linspace(*random.uniform(90, 260, 2), count)) / rate
        source = 0.02 * source + np.diff(np.floor(cycles), prepend=0)
    hertz = np.fft.rfftfreq(count, 1 / rate)
    formants = random.uniform([250, 900, 2200, 3500], [900, 2200, 3500, 7500])
    gains = random.uniform(0.1, 1, 4)
    shape = (gains / (1 + ((hertz[:, None] - formants) / (60 + formants / 15)) ** 2)).sum(axis=1)
    sound = np.fft.irfft(np.fft.rfft(source) * shape, count) * np.hanning(count)
    loudness = random.uniform(0.15, 0.8) if kind < 0.9 else 0.01
    return sound * loudness / np.abs(sound).max() + 0.003 * random.standard_normal(count)


def write(path, samples, rate=RATE):
    """Mono 16-bit WAV."""
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))
        file.writeframes(np.round(np.asarray(samples) * 32767).astype("<i2").tobytes())


def record(path, name):
    """The recording of a fixture: `silence`, `fading`, or else babble for that many seconds."""
    if name == "silence":
        write(path, np.zeros(5 * RATE))
    elif name == "fading":  # its second window is far quieter than its first
        write(path, babble(35) * np.repeat([1, 0.01], [25 * RATE, 10 * RATE]))
    else:
        write(path, babble(float(name)))
