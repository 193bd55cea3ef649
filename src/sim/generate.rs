//! Plays an admitted call out in time: the wait, the output, and any fault on the way.

use std::future::ready;
use std::time::UNIX_EPOCH;

use bytes::Bytes;
use futures_util::stream::{self, Stream, StreamExt};
use http::{HeaderMap, Response};
use http_body::Frame;
use tokio::time::{Instant, sleep_until};

use super::account::{Admitted, pause, seconds};
use super::body::SimFrame;
use super::meter::Denial;
use super::reply::{Reply, errors, headers};
use super::request::Api;
use super::ticket::OpenSimCall;
use super::{Fault, ScriptedReply, SimBody, SimBodyError};

/// How much of the output's time one event covers, unless a single token takes longer.
const EVENT_SECONDS: f64 = 0.05;
/// The same for output that is only charged, not sent.
const CHARGE_SECONDS: f64 = 0.25;

struct Generation {
    ticket: OpenSimCall,
    fault: Option<Fault>,
    created: u64,
    output_starts: Instant,
    length: u64,
    script: Option<ScriptedReply>,
    done: u64,
    events: u64,
}

pub(super) async fn respond(admitted: Admitted) -> Response<SimBody> {
    let Admitted { ticket, headers, fault, latency, length, script } = admitted;
    let created = ticket.account.wall_clock().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
    let output_starts = Instant::now() + seconds(latency);
    let mut generation = Generation { ticket, fault, created, output_starts, length, script, done: 0, events: 0 };
    pause(latency / 2.0).await;
    if fault == Some(Fault::ServerError) {
        generation.fail_whole(Fault::ServerError, headers)
    } else if generation.ticket.call.stream {
        generation.streamed(headers)
    } else {
        generation.whole(headers).await
    }
}

/// The end of a response that breaks off, at once or after a stall.
pub(super) fn break_off(fault: Fault, ticket: &mut OpenSimCall) -> impl Stream<Item = SimFrame> + use<> {
    ticket.fail(fault);
    let stalls = matches!(fault, Fault::Stall | Fault::StallBeforeOutput);
    // Even a cut waits a moment, so that a server flushes what came before it.
    let silence = if stalls { ticket.account.settings.stall } else { EVENT_SECONDS };
    stream::once(async move {
        pause(silence).await;
        Err(SimBodyError(None))
    })
}

pub(super) fn data(bytes: impl Into<Bytes>) -> impl Stream<Item = SimFrame> {
    stream::once(ready(Ok(Frame::data(bytes.into()))))
}

impl Generation {
    fn reply(&self) -> Reply<'_> {
        let OpenSimCall { call, id, input, .. } = &self.ticket;
        Reply { call, id: *id, created: self.created, input: *input, length: self.length, script: self.script.as_ref() }
    }

    /// Waits for the next tokens and charges them. `None` once the output is over or a fault is due.
    async fn step(&mut self, span: f64) -> Option<std::ops::Range<u64>> {
        let last = match self.fault {
            None => self.length,
            Some(Fault::ErrorBeforeOutput | Fault::StallBeforeOutput) => 0,
            Some(_) => self.length.div_ceil(2),
        };
        let rate = self.ticket.account.settings.tokens_per_second;
        let tokens = self.done..last.min(self.done + (rate * span).ceil() as u64);
        sleep_until(self.output_starts + seconds(tokens.end as f64 / rate)).await;
        self.ticket.produce((tokens.end - tokens.start) * self.ticket.call.copies);
        self.done = tokens.end;
        (!tokens.is_empty()).then_some(tokens)
    }

    async fn whole(mut self, mut headers: HeaderMap) -> Response<SimBody> {
        while self.step(CHARGE_SECONDS).await.is_some() {}
        let json = Bytes::from(self.reply().whole().to_string());
        let body = match self.fault {
            None => {
                self.ticket.serve();
                SimBody::whole(json)
            }
            Some(Fault::ErrorBeforeOutput) => return self.fail_whole(Fault::Overloaded, headers),
            Some(Fault::ErrorAfterOutput) => return self.fail_whole(Fault::ServerError, headers),
            Some(fault @ Fault::StallBeforeOutput) => {
                self.ticket.fail(fault);
                pause(self.ticket.account.settings.stall).await;
                SimBody::timed(break_off(Fault::Cut, &mut self.ticket))
            }
            Some(fault) => SimBody::timed(data(json.slice(..json.len() / 2)).chain(break_off(fault, &mut self.ticket))),
        };
        if self.ticket.call.api == Api::Invoke {
            headers::invoke_usage(&mut headers, self.ticket.input, self.ticket.output);
        }
        headers::finish(200, "application/json", headers, self.ticket.account.wall_clock(), body)
    }

    fn fail_whole(&mut self, shown: Fault, headers: HeaderMap) -> Response<SimBody> {
        self.ticket.fail(self.fault.unwrap_or(shown));
        let OpenSimCall { account, call, .. } = &self.ticket;
        let denial = Denial::bare(shown);
        let (response, _) =
            errors::response(&account.settings, &denial, call.api, &call.model, headers, account.wall_clock());
        account.lock().0.report.throttled += u64::from(response.status() == 429);
        response
    }

    fn streamed(self, headers: HeaderMap) -> Response<SimBody> {
        let (reply, now) = (self.reply(), self.ticket.account.wall_clock());
        let (content_type, preamble) = (reply.stream_type(), reply.preamble());
        let rest = stream::unfold(Some(self), |generation| async move {
            let mut generation = generation?;
            let Some(tokens) = generation.step(EVENT_SECONDS).await else { return Some((generation.end(), None)) };
            let event = generation.reply().delta(tokens, generation.events);
            generation.events += u64::from(event.is_some());
            Some((stream::iter(event).flat_map(data).boxed(), Some(generation)))
        });
        let preamble = stream::iter((!preamble.is_empty()).then(|| Ok(Frame::data(preamble.into()))));
        headers::finish(200, content_type, headers, now, SimBody::timed(preamble.chain(rest.flatten())))
    }

    fn end(mut self) -> stream::BoxStream<'static, SimFrame> {
        match self.fault {
            None => {
                self.ticket.serve();
                data(self.reply().ending(self.events)).boxed()
            }
            Some(fault @ (Fault::ErrorBeforeOutput | Fault::ErrorAfterOutput)) => {
                self.ticket.fail(fault);
                data(self.reply().error(self.events)).boxed()
            }
            Some(fault) => break_off(fault, &mut self.ticket).boxed(),
        }
    }
}
