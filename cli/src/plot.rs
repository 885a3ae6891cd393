//! The file of `--plot`: line charts as SVG, two to a row, or heat maps.

mod grid;
mod heat_map;

use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::path::{Path, PathBuf};

use plotters::coord::Shift;
use plotters::coord::ranged1d::{DefaultFormatting, KeyPointHint};
use plotters::coord::types::RangedCoordf64;
use plotters::prelude::*;

pub use self::grid::Grid;
pub use self::heat_map::{Cell, HeatMap};
use crate::Result;

/// Okabe and Ito's, which stay apart for colour-blind readers.
const COLOURS: [RGBColor; MOST_LINES] = [
    RGBColor(213, 94, 0),
    RGBColor(0, 114, 178),
    RGBColor(0, 158, 115),
    RGBColor(230, 159, 0),
    RGBColor(204, 121, 167),
    RGBColor(0, 0, 0),
    RGBColor(86, 180, 233),
    RGBColor(240, 228, 66),
];
pub const MOST_LINES: usize = 8;
const WIDTH: u32 = 1000;
const ROW_HEIGHT: u32 = 440;
const FONT: (&str, u32) = ("sans-serif", 15);
/// Lines with no more points than this have each one marked, so that a lone point shows.
const MARKED: usize = 64;
/// The characters that fit in a line of the title, and in a legend.
const TITLE_LEN: usize = 140;
const LEGEND_LEN: usize = 40;
const TITLE_HEIGHT: u32 = 20;

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

#[derive(Clone, Copy, PartialEq)]
pub enum Scale {
    /// From zero.
    Linear,
    /// Marked at powers of two. It has no zero, so a point there is left out.
    Doubling,
    /// The same, with labels such as 4K.
    Sizes,
}

pub struct Chart {
    pub x: (&'static str, Scale),
    pub y: (&'static str, Scale),
    pub lines: Vec<Line>,
}

/// A name and its points.
pub type Line = (String, Vec<(f64, f64)>);

pub struct Plot {
    file: File,
    path: PathBuf,
}

impl Plot {
    /// Call it before the run, so that a wrong path costs none.
    pub fn create(path: &Path) -> Result<Plot> {
        let file = File::create(path).map_err(|error| unwritable(path, error))?;
        Ok(Plot { file, path: path.into() })
    }

    /// The title may have further lines, which are smaller.
    pub fn draw(self, title: &str, charts: &[Chart]) -> Result<()> {
        let (rows, columns) = (charts.len().div_ceil(2), charts.len().min(2));
        self.draw_page(title, ROW_HEIGHT * rows as u32, |page| {
            let areas = page.split_evenly((rows, columns));
            areas.iter().zip(charts).try_for_each(|(area, chart)| draw_chart(area, chart))
        })
    }

    /// Has `body` fill an area of this height, under the title.
    fn draw_page(
        mut self,
        title: &str,
        height: u32,
        body: impl FnOnce(&Area) -> Result<()>,
    ) -> Result<()> {
        let (lines, mut text) = (Vec::from_iter(title.lines().flat_map(wrapped)), String::new());
        {
            let top = TITLE_HEIGHT * lines.len() as u32 + 10;
            let page =
                SVGBackend::with_string(&mut text, (WIDTH, top + height)).into_drawing_area();
            page.fill(&WHITE)?;
            for (nth, line) in (0..).zip(&lines) {
                let style = TextStyle::from((FONT.0, if nth == 0 { 18 } else { FONT.1 }));
                page.draw_text(line, &style, (20, (10 + nth * TITLE_HEIGHT) as i32))?;
            }
            body(&page.split_vertically(top).1)?;
            page.present()?;
        }
        Ok(self.file.write_all(text.as_bytes()).map_err(|error| unwritable(&self.path, error))?)
    }
}

/// Breaks a line of the title between words.
fn wrapped(line: &str) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in line.split(' ').map(|word| shortened(word, TITLE_LEN)) {
        match lines.last_mut().filter(|it| it.chars().count() + word.chars().count() < TITLE_LEN) {
            Some(line) => *line += &format!(" {word}"),
            None => lines.push(word),
        }
    }
    lines
}

/// Leaves out the middle of a name that is too long. Hosts and files differ at either end.
pub fn shortened(name: &str, most: usize) -> String {
    let letters = Vec::from_iter(name.chars());
    if letters.len() <= most {
        return name.into();
    }
    let (head, tail) = (&letters[..most / 2], &letters[letters.len() + 1 - most.div_ceil(2)..]);
    head.iter().chain(&['…']).chain(tail).collect()
}

pub fn unwritable(path: &Path, error: std::io::Error) -> String {
    format!("cannot write {}, the file of --plot: {error}", path.display())
}

fn draw_chart(area: &Area, chart: &Chart) -> Result<()> {
    let ((x_name, x_scale), (y_name, y_scale)) = (chart.x, chart.y);
    let place = |&(x, y): &(f64, f64)| x_scale.place(x).zip(y_scale.place(y));
    let places = || chart.lines.iter().flat_map(|(_, points)| points).filter_map(place);
    let mut frame = ChartBuilder::on(area)
        .margin(15)
        .x_label_area_size(45)
        .y_label_area_size(75)
        .build_cartesian_2d(
        Axis::around(x_scale, places().map(|it| it.0), 0.02),
        // The legend needs room at the top.
        Axis::around(y_scale, places().map(|it| it.1), 0.08 * (chart.lines.len() + 1) as f64),
    )?;
    frame
        .configure_mesh()
        .x_desc(x_name)
        .y_desc(y_name)
        .x_labels(12)
        .y_labels(12)
        .x_label_formatter(&|&place| x_scale.label(place))
        .y_label_formatter(&|&place| y_scale.label(place))
        .label_style(FONT)
        .max_light_lines(0)
        .draw()?;
    for ((name, points), colour) in chart.lines.iter().zip(COLOURS).filter(|it| !it.0.1.is_empty())
    {
        let style = colour.filled().stroke_width(2);
        let dots = if points.len() <= MARKED { 2 } else { 0 };
        frame
            .draw_series(LineSeries::new(points.iter().filter_map(place), style).point_size(dots))?
            .label(shortened(name, LEGEND_LEN))
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
    }
    frame
        .configure_series_labels()
        .position(SeriesLabelPosition::UpperLeft)
        .label_font(FONT)
        .background_style(WHITE.mix(0.85))
        .draw()?;
    Ok(())
}

impl Scale {
    /// Where a value lies on an axis, if it can be shown.
    fn place(self, value: f64) -> Option<f64> {
        Some(if self == Scale::Linear { value } else { value.log2() }).filter(|it| it.is_finite())
    }

    fn label(self, place: f64) -> String {
        let (value, unit) = match self {
            Scale::Linear if place >= 1e5 => (place / 1e6, " M"),
            Scale::Linear => (place, ""),
            Scale::Doubling => (place.exp2(), ""),
            Scale::Sizes => {
                let unit = (place as usize / 10).min(3);
                ((place - 10.0 * unit as f64).exp2(), ["", "K", "M", "G"][unit])
            }
        };
        format!("{}{unit}", (value * 1e3).round() / 1e3)
    }
}

/// A stretch of places. With one type for every scale, a chart can mix them.
struct Axis {
    scale: Scale,
    places: RangedCoordf64,
}

impl Axis {
    /// Covers these places, and a `spare` part more at the far end.
    fn around(scale: Scale, places: impl Iterator<Item = f64>, spare: f64) -> Axis {
        let ends = places.map(|it| (it, it)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
        let (least, most) = ends.unwrap_or_default();
        let (start, end) = match scale {
            Scale::Linear => (0.0, if most > 1e-6 { most } else { 1.0 }),
            Scale::Doubling | Scale::Sizes => (least.floor() - 0.2, most.ceil()),
        };
        Axis { scale, places: (start..end + (end - start) * spare).into() }
    }
}

impl Ranged for Axis {
    type FormatOption = DefaultFormatting;
    type ValueType = f64;

    fn map(&self, place: &f64, pixels: (i32, i32)) -> i32 {
        self.places.map(place, pixels)
    }

    fn key_points<Hint: KeyPointHint>(&self, hint: Hint) -> Vec<f64> {
        let (Range { start, end }, most) = (self.range(), hint.max_num_points());
        if self.scale == Scale::Linear || most == 0 {
            return self.places.key_points(hint);
        }
        let powers = start.ceil() as i32..=end.floor() as i32;
        let step = powers.clone().count().div_ceil(most);
        powers.step_by(step).map(f64::from).collect()
    }

    fn range(&self) -> Range<f64> {
        self.places.range()
    }
}
