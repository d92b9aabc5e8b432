//! Bar charts over time.

use maud::{Html, html};
use tickwheel_common::Timestamp;

use super::widgets::number;

/// Each series is a class for its colour and a label. Each column has its start, and a value for each series.
pub(super) fn bars(series: &[(&str, String)], columns: &[(Timestamp, Vec<u64>)], by_day: bool, if_empty: &str) -> Html {
    let highest = columns.iter().map(|(_, values)| values.iter().sum::<u64>()).max().unwrap_or(0);
    let height = |value: u64| if value == 0 { 0.0 } else { (value as f64 * 100.0 / highest as f64).max(1.5) };
    let total = |index: usize| columns.iter().map(|(_, values)| values[index]).sum::<u64>();
    let marks = [0, columns.len() / 2, columns.len() - 1].map(|index| columns[index].0);
    let format = if by_day { "%m-%d" } else { "%H:%M" };
    html! {
        figure.chart {
            @if highest == 0 { p.empty { (if_empty) } } @else {
                small.peak { (number(highest)) }
                svg viewBox={ "0 -6 " (columns.len()) " 106" } preserveAspectRatio="none" aria-hidden="true" {
                    @for (place, (start, values)) in columns.iter().enumerate() {
                        @for (index, &value) in values.iter().enumerate().filter(|(_, value)| **value > 0) {
                            @let top = 100.0 - values[..=index].iter().map(|&value| height(value)).sum::<f64>();
                            rect class=(series[index].0) x={ (place) ".1" } width=".8" y=(format!("{top:.1}")) height=(format!("{:.1}", height(value))) {
                                title { (start.to_utc().format("%m-%d %H:%M UTC")) " · " (series[index].1) ": " (number(value)) }
                            }
                        }
                    }
                }
            }
            div.axis { @for mark in marks { time datetime=(mark) data-short=(if by_day { "day" } else { "clock" }) { (mark.to_utc().format(format)) } } }
            figcaption { @for (index, (class, label)) in series.iter().enumerate() { span { i class=(class) {} (label) " " b { (number(total(index))) } } } }
        }
    }
}
