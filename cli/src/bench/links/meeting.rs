//! How two hosts time their link: round trips of a small message, then a large one each way.

use std::time::{Duration, Instant};

use tagwire::{ANY_TAG, Context, Endpoint, Peer};

use super::findings::Timing;
use crate::Result;
use crate::bench::Args;
use crate::bench::laps::Histogram;

const ROUND_TRIPS: u32 = 200;
/// The round trips that stand for one large message.
const TRIPS_PER_TRANSFER: u32 = 20;
/// A series ends early after this long, since all hosts wait for a slow one in the end.
const LONGEST_SERIES: Duration = Duration::from_millis(500);
/// What the tags say.
const WANTED: i32 = 0;
const MORE: i32 = 1;
const RESULT: i32 = 2;

pub struct Method {
    pub small: usize,
    pub large: usize,
    pub round_trips: u32,
}

impl Method {
    pub fn of(args: &Args) -> Result<Self> {
        if args.validate || args.alloc || !args.overlay.is_empty() {
            return Err("links takes no --validate, --alloc or --overlay".into());
        }
        let (small, large) = match args.sizes.as_ref().map(|it| &it.0[..]) {
            None => (8, 1 << 20),
            Some(&[large]) if large > 0 => (8, large),
            Some(&[small, large]) if large > 0 => (small, large),
            Some(_) => {
                let advice = "for latency and for bandwidth, as in 8,1M; the second is above 0";
                return Err(format!("links takes two sizes, {advice}").into());
            }
        };
        Ok(Self { small, large, round_trips: args.iterations.unwrap_or(ROUND_TRIPS) })
    }
}

pub struct Meeting<'a> {
    context: Context<'a, 'static>,
    endpoint: &'a Endpoint,
    method: &'a Method,
    buffer: Vec<u8>,
}

impl<'a> Meeting<'a> {
    pub fn new(endpoint: &'a Endpoint, method: &'a Method) -> Result<Self> {
        let (mut buffer, len) = (Vec::new(), method.small.max(method.large).max(16));
        buffer
            .try_reserve_exact(len)
            .map_err(|_| format!("no memory for {len} bytes; lower --sizes"))?;
        buffer.resize(len, b'a');
        Ok(Self { context: endpoint.context(0), endpoint, method, buffer })
    }

    /// Waits for the peer, and times the link if either wants that. It also gives how long that
    /// took. One of the two `is_first`.
    pub fn hold(
        &mut self,
        peer: Peer,
        is_first: bool,
        is_wanted: bool,
    ) -> tagwire::Result<Option<(Timing, Duration)>> {
        let (mut send, mut theirs) =
            (self.context.isend(peer, WANTED, vec![u8::from(is_wanted)])?, [0u8]);
        self.context.recv(peer, WANTED, &mut theirs)?;
        send.wait()?;
        if !is_wanted && theirs == [0] {
            return Ok(None);
        }
        let Method { small, large, round_trips } = *self.method;
        let began = Instant::now();
        let transfers = round_trips.div_ceil(TRIPS_PER_TRANSFER);
        let [median, p99] = self.series(peer, is_first, (small, small), round_trips)?;
        let [there, _] = self.series(peer, is_first, (large, 0), transfers)?;
        let [back, _] = self.series(peer, !is_first, (large, 0), transfers)?;
        let [out, back] = if is_first { [there, back] } else { [back, there] };
        let rate = |seconds: f64| large as f64 / seconds / 1e6;
        let timing = Timing {
            latency_us: median / 2.0 * 1e6,
            p99_us: p99 / 2.0 * 1e6,
            mb_s: [rate(out), rate(back)],
            transport: self.endpoint.path(peer).map_or("none", |it| it.transport).into(),
        };
        Ok(Some((timing, began.elapsed())))
    }

    /// The median and 99th percentile, at both ends, of the seconds that a message of one length and
    /// an answer of the other take. A tenth as many come first, and do not count.
    fn series(
        &mut self,
        peer: Peer,
        leads: bool,
        (out, back): (usize, usize),
        count: u32,
    ) -> tagwire::Result<[f64; 2]> {
        let Self { context, buffer, .. } = self;
        if !leads {
            while context.recv(peer, ANY_TAG, &mut buffer[..])?.tag == MORE {
                context.send(peer, MORE, &buffer[..back])?;
            }
            let (words, _) = buffer.as_chunks();
            return Ok([words[0], words[1]].map(f64::from_le_bytes));
        }
        let mut run = |count: u32, limit: Duration| -> tagwire::Result<Histogram> {
            let (mut histogram, began) = (Histogram::default(), Instant::now());
            for _ in 0..count {
                let start = Instant::now();
                context.send(peer, MORE, &buffer[..out])?;
                context.recv(peer, MORE, &mut buffer[..back])?;
                histogram.add(start.elapsed());
                if began.elapsed() > limit {
                    break;
                }
            }
            Ok(histogram)
        };
        run(count.div_ceil(10), LONGEST_SERIES / 10)?;
        let times = run(count, LONGEST_SERIES)?;
        let result = [times.percentile(50), times.percentile(99)];
        context.send(peer, RESULT, &result.map(f64::to_le_bytes))?;
        Ok(result)
    }
}
