//! Draws two charts side by side as SVG.

use plotters::coord::Shift;
use plotters::coord::ranged1d::{AsRangedCoord, ValueFormatter};
use plotters::prelude::*;

use super::report::{Report, Sample};
use crate::Result;

/// Okabe and Ito's, which stay apart for colour-blind readers.
const COLOURS: [RGBColor; 5] = [
    RGBColor(213, 94, 0),
    RGBColor(230, 159, 0),
    RGBColor(0, 114, 178),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
];

pub struct Chart {
    pub x: &'static str,
    pub y: &'static str,
    /// Whether both axes go in doublings.
    pub logarithmic: bool,
    pub lines: Vec<(&'static str, Vec<(f64, f64)>)>,
}

/// The course of one simulated run.
pub fn of_run(report: &Report) -> Result<String> {
    let samples = report.model.iter().flat_map(|model| &model.samples);
    let line = |name, value: fn(&Sample) -> f64| {
        (name, samples.clone().map(|it| (it.time.as_secs_f64() * 1e3, value(it))).collect())
    };
    let chart = |y, lines| Chart { x: "simulated time (ms)", y, logarithmic: false, lines };
    let most = line("most", |it| it.most_connections.into());
    let held = chart("connections per rank", vec![most, line("mean", |it| it.mean_connections)]);
    let checked = chart("messages received", vec![line("all ranks", |it| it.messages as f64)]);
    svg(&report.title(), [checked, held])
}

pub fn svg(title: &str, charts: [Chart; 2]) -> Result<String> {
    let mut text = String::new();
    {
        let page = SVGBackend::with_string(&mut text, (1000, 440)).into_drawing_area();
        page.fill(&WHITE)?;
        let halves = page.titled(title, ("sans-serif", 20))?.split_evenly((1, 2));
        for (area, chart) in halves.iter().zip(&charts) {
            let points = || chart.lines.iter().flat_map(|(_, points)| points.iter().copied());
            let least = points().fold((f64::MAX, f64::MAX), |a, b| (a.0.min(b.0), a.1.min(b.1)));
            let most = points().fold((1e-3f64, 1f64), |a, b| (a.0.max(b.0), a.1.max(b.1)));
            if chart.logarithmic {
                let x = (least.0 / 1.1..most.0 * 1.1).log_scale().base(2.0);
                draw(area, chart, x, (least.1 / 1.5..most.1 * 2.0).log_scale().base(2.0))?;
            } else {
                draw(area, chart, 0.0..most.0, 0.0..most.1 * 1.25)?;
            }
        }
        page.present()?;
    }
    Ok(text)
}

fn draw<A>(area: &DrawingArea<SVGBackend, Shift>, chart: &Chart, x: A, y: A) -> Result<()>
where
    A: AsRangedCoord<Value = f64, CoordDescType: ValueFormatter<f64>>,
{
    let mut frame = ChartBuilder::on(area)
        .margin(15)
        .x_label_area_size(45)
        .y_label_area_size(70)
        .build_cartesian_2d(x, y)?;
    let label = |value: &f64| ((value * 1e3).round() / 1e3).to_string();
    frame
        .configure_mesh()
        .x_desc(chart.x)
        .y_desc(chart.y)
        .x_labels(8)
        .y_labels(14)
        .x_label_formatter(&label)
        .y_label_formatter(&label)
        .label_style(("sans-serif", 15))
        .max_light_lines(0)
        .draw()?;
    for ((name, points), colour) in chart.lines.iter().zip(COLOURS) {
        let style = colour.stroke_width(2);
        frame
            .draw_series(LineSeries::new(points.iter().copied(), style))?
            .label(*name)
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
    }
    frame
        .configure_series_labels()
        .position(SeriesLabelPosition::UpperLeft)
        .label_font(("sans-serif", 15))
        .background_style(WHITE.mix(0.85))
        .draw()?;
    Ok(())
}
