//! The file of `--plot`: two squares with a row and a column for each rank, above the diagnosis.

use std::path::Path;

use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};
use tagwire::raw::why::{Diagnosis, size};

use super::table::label;
use crate::Result;
use crate::plot::{Grid, shortened, unwritable};

const WIDTH: u32 = 1100;
/// A square's side, and where its top is.
const SIDE: i32 = 432;
const TOP: i32 = 125;
const LINE_HEIGHT: i32 = 20;
const LONGEST_LINE: usize = 140;
/// Beyond so many, ranks share rows and columns. Up to the second, each cell has its figure.
const MOST_CELLS: usize = 64;
const MOST_LABELLED: usize = 8;

const BLUE: RGBColor = RGBColor(0, 114, 178);
const ORANGE: RGBColor = RGBColor(230, 159, 0);
const RED: RGBColor = RGBColor(170, 30, 30);
const PINK: RGBColor = RGBColor(232, 160, 160);
const GREY: RGBColor = RGBColor(200, 200, 200);

/// The kinds of wait that never end.
const DEADLOCKED: [(RGBColor, &str); 2] = [(PINK, "deadlocked"), (RED, "in the cycle")];

type Page<'a> = DrawingArea<SVGBackend<'a>, Shift>;

fn write(
    page: &Page,
    words: &str,
    at: (i32, i32),
    (points, side, colour): (u32, HPos, RGBColor),
) -> Result<()> {
    let style = ("sans-serif", points).into_font().color(&colour).pos(Pos::new(side, VPos::Center));
    Ok(page.draw_text(words, &style, at)?)
}

#[derive(Clone, Copy, Default)]
struct Cell {
    value: f64,
    /// An index into `DEADLOCKED`.
    deadlock: Option<usize>,
}

struct Square<'a> {
    left: i32,
    /// Its title, and what its rows and its columns are.
    words: [&'a str; 3],
    colour: RGBColor,
    /// Row by row.
    cells: Vec<Cell>,
    most: f64,
    figure: fn(f64) -> String,
}

/// The colour at this share of its strength. The least that is not nothing still shows.
fn shade(RGBColor(red, green, blue): RGBColor, share: f64) -> RGBColor {
    let mix = |part: u8| (255.0 - (255.0 - f64::from(part)) * (0.12 + 0.88 * share)) as u8;
    RGBColor(mix(red), mix(green), mix(blue))
}

impl Square<'_> {
    /// With the label of each row's first rank.
    fn draw(&self, page: &Page, labels: &[String]) -> Result<()> {
        let (count, left) = (labels.len(), self.left);
        let grid = Grid { origin: (left, TOP), side: SIDE, cells: count };
        for (nth, cell) in self.cells.iter().enumerate().filter(|it| it.1.value > 0.0) {
            let (row, column, share) = (nth / count, nth % count, cell.value / self.most);
            let colour = cell.deadlock.map_or(shade(self.colour, share), |it| DEADLOCKED[it].0);
            page.draw(&Rectangle::new(grid.corners(row, column), colour.filled()))?;
            if count <= MOST_LABELLED {
                let is_dark = colour == RED || (self.colour == BLUE && share > 0.6);
                let style = (15, HPos::Center, if is_dark { WHITE } else { BLACK });
                write(page, &(self.figure)(cell.value), grid.middle(row, column), style)?;
            }
        }
        let step = count.div_ceil(MOST_LABELLED);
        for (nth, label) in labels.iter().enumerate().step_by(step) {
            for corners in [
                [grid.corner(nth, 0), grid.corner(nth + step, count)],
                [grid.corner(0, nth), grid.corner(count, nth + step)],
            ] {
                page.draw(&Rectangle::new(corners, GREY))?;
            }
            let (across, down) = grid.middle(nth, nth);
            write(page, label, (across, TOP - 12), (15, HPos::Center, BLACK))?;
            write(page, label, (left - 8, down), (15, HPos::Right, BLACK))?;
        }
        let ([title, rows, columns], centre) = (self.words, left + SIDE / 2);
        write(page, title, (centre, TOP - 62), (19, HPos::Center, BLACK))?;
        write(
            page,
            &format!("row: {rows}; column: {columns}"),
            (centre, TOP - 38),
            (15, HPos::Center, BLACK),
        )?;
        self.legend(page)
    }

    fn legend(&self, page: &Page) -> Result<()> {
        let any = |deadlock| self.cells.iter().any(|it| it.value > 0.0 && it.deadlock == deadlock);
        let steps = [0.1, 0.5, 1.0].into_iter().filter(|_| any(None));
        let entries =
            steps.map(|share| (shade(self.colour, share), (self.figure)(share * self.most)));
        let endless = DEADLOCKED.iter().enumerate().filter(|it| any(Some(it.0)));
        let mut left = self.left;
        for (colour, words) in entries.chain(endless.map(|(_, it)| (it.0, it.1.into()))) {
            let top = TOP + SIDE + 14;
            page.draw(&Rectangle::new([(left, top), (left + 16, top + 16)], colour.filled()))?;
            write(page, &words, (left + 22, top + 8), (15, HPos::Left, BLACK))?;
            left += 38 + 7 * words.len() as i32;
        }
        Ok(())
    }
}

fn render(headline: &str, diagnosis: &Diagnosis) -> Result<String> {
    let ranks = &diagnosis.ranks;
    let each = ranks.len().div_ceil(MOST_CELLS);
    let labels: Vec<_> = ranks.iter().step_by(each).map(label).collect();
    let [mut sent, mut waits] = [(); 2].map(|()| vec![Cell::default(); labels.len().pow(2)]);
    for (from, rank) in ranks.iter().enumerate() {
        let cell = |to: usize| from / each * labels.len() + to / each;
        for flow in rank.figures.iter().flat_map(|it| &it.flows) {
            sent[cell(flow.to)].value += flow.bytes as f64;
            waits[cell(flow.to)].value = flow.waiting.max(waits[cell(flow.to)].value);
        }
        for &to in &rank.waits_for {
            let is_deadlocked = rank.is_deadlocked && ranks[to].is_deadlocked;
            let deadlock = is_deadlocked.then_some(rank.holds_up_a_cycle.into());
            waits[cell(to)] = Cell { value: 1.0, deadlock: deadlock.max(waits[cell(to)].deadlock) };
        }
    }
    let most = sent.iter().map(|it| it.value).fold(0.0, f64::max);
    let words = ["Bytes sent since the start", "from rank", "to rank"];
    let sent = Square { left: 90, words, colour: BLUE, cells: sent, most, figure: size };
    let words = ["Share of the time spent waiting, now", "waiting rank", "for rank"];
    let figure = |share: f64| format!("{:.0}%", 100.0 * share);
    let waits = Square { left: 630, words, colour: ORANGE, cells: waits, most: 1.0, figure };

    let (mut svg, first_line) = (String::new(), TOP + SIDE + 60);
    let height = first_line + LINE_HEIGHT * diagnosis.lines.len() as i32;
    let page = SVGBackend::with_string(&mut svg, (WIDTH, height as u32)).into_drawing_area();
    page.fill(&WHITE)?;
    write(&page, &shortened(headline, 110), (WIDTH as i32 / 2, 24), (20, HPos::Center, BLACK))?;
    [sent, waits].iter().try_for_each(|square| square.draw(&page, &labels))?;
    for (top, line) in (first_line..).step_by(LINE_HEIGHT as usize).zip(&diagnosis.lines) {
        let left = if line.starts_with(' ') { 60 } else { 40 };
        write(&page, &shortened(line.trim(), LONGEST_LINE), (left, top), (16, HPos::Left, BLACK))?;
    }
    page.present()?;
    drop(page);
    Ok(svg)
}

pub fn draw(path: &Path, headline: &str, diagnosis: &Diagnosis) -> Result<()> {
    Ok(std::fs::write(path, render(headline, diagnosis)?).map_err(|it| unwritable(path, it))?)
}
