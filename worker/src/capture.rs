//! Copying a handler's `tracing` events into its attempt's log.
//!
//! While a handler is polled, this subscriber stands in front of the program's own, so it needs no set-up.

use std::fmt::Write;

use tracing::{
    Dispatch, Event, Level, Metadata, Subscriber,
    field::Field,
    instrument::WithSubscriber,
    level_filters::LevelFilter,
    span::{Attributes, Id, Record},
    subscriber::Interest,
};

use crate::Context;

tokio::task_local! {
    static ATTEMPT: Context;
}

struct Capture {
    program: Dispatch,
    most_detailed: LevelFilter,
}

/// The subscriber for [`captured`]. It passes everything on to the one that is current now.
pub(crate) fn subscriber(most_detailed: LevelFilter) -> Dispatch {
    Dispatch::new(Capture { program: tracing::dispatcher::get_default(Dispatch::clone), most_detailed })
}

pub(crate) fn captured<F: Future>(subscriber: Dispatch, context: Context, work: F) -> impl Future<Output = F::Output> {
    ATTEMPT.scope(context, work.with_subscriber(subscriber))
}

fn line(event: &Event<'_>) -> String {
    let level: Level = *event.metadata().level();
    let mut line = level.to_string();
    event.record(&mut |field: &Field, value: &dyn std::fmt::Debug| {
        let _cannot_fail = match field.name() {
            "message" => write!(line, " {value:?}"),
            name => write!(line, " {name}={value:?}"),
        };
    });
    line
}

impl Subscriber for Capture {
    fn register_callsite(&self, metadata: &'static Metadata<'static>) -> Interest {
        // The program's subscriber is asked as well, and any difference makes it `sometimes`.
        if metadata.is_event() && *metadata.level() <= self.most_detailed {
            Interest::sometimes()
        } else {
            self.program.register_callsite(metadata)
        }
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(self.most_detailed)
    }

    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event() || self.program.enabled(metadata)
    }

    fn event(&self, event: &Event<'_>) {
        if *event.metadata().level() <= self.most_detailed {
            let _outside_a_handler = ATTEMPT.try_with(|context| context.log(line(event)));
        }
        if self.program.enabled(event.metadata()) {
            self.program.event(event);
        }
    }

    fn new_span(&self, span: &Attributes<'_>) -> Id {
        self.program.new_span(span)
    }

    fn record(&self, span: &Id, values: &Record<'_>) {
        self.program.record(span, values);
    }

    fn record_follows_from(&self, span: &Id, follows: &Id) {
        self.program.record_follows_from(span, follows);
    }

    fn enter(&self, span: &Id) {
        self.program.enter(span);
    }

    fn exit(&self, span: &Id) {
        self.program.exit(span);
    }

    fn clone_span(&self, span: &Id) -> Id {
        self.program.clone_span(span)
    }

    fn try_close(&self, span: Id) -> bool {
        self.program.try_close(span)
    }

    fn current_span(&self) -> tracing_core::span::Current {
        self.program.current_span()
    }
}
