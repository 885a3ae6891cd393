//! Heat maps of a figure between each two hosts, coloured by how many times as slow as typical it is.

use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::{Area, FONT, Grid, Plot, WIDTH, shortened};
use crate::Result;

/// With more hosts than this, a cell stands for several links and shows the worst.
const MOST_CELLS: usize = 90;
const MOST_LABELS: usize = 24;
/// With no more hosts than this, each cell has its figure written in it.
const WRITTEN: usize = 8;
/// In pixels: a map's side, the room for its labels, and that for its title.
const SIDE: i32 = 360;
const LABELS: i32 = 120;
const TITLE: i32 = 40;
const LONGEST_LABEL: usize = 16;
/// The slowness from which each colour is used. They darken, so they need no sense of colour.
const SHADES: [(f64, RGBColor); 7] = [
    (0.0, RGBColor(255, 247, 236)),
    (1.2, RGBColor(254, 224, 182)),
    (1.5, RGBColor(253, 187, 132)),
    (2.0, RGBColor(252, 141, 89)),
    (4.0, RGBColor(227, 74, 51)),
    (8.0, RGBColor(179, 0, 0)),
    (16.0, RGBColor(127, 0, 0)),
];
const BLANK: RGBColor = RGBColor(205, 210, 215);

#[derive(Clone, Copy)]
pub enum Cell {
    Blank,
    Figure { value: f64, slowness: f64 },
    Dead,
}

pub struct HeatMap<'a> {
    pub title: String,
    /// By row and column.
    pub cell: &'a dyn Fn(usize, usize) -> Cell,
}

impl Cell {
    fn badness(self) -> f64 {
        match self {
            Self::Blank => -1.0,
            Self::Figure { slowness, .. } => slowness,
            Self::Dead => f64::INFINITY,
        }
    }

    fn colour(self) -> RGBColor {
        match self {
            Self::Dead => BLACK,
            _ => SHADES.iter().rfind(|it| self.badness() >= it.0).map_or(BLANK, |it| it.1),
        }
    }
}

impl Plot {
    /// Draws them side by side, over a key to the colours.
    pub fn draw_heat_maps(self, title: &str, names: &[String], maps: &[HeatMap; 2]) -> Result<()> {
        let height = TITLE + SIDE + LABELS;
        self.draw_page(title, height as u32 + 60, |page| {
            let areas = page.split_evenly((1, 2));
            areas.iter().zip(maps).try_for_each(|(area, map)| draw_map(area, names, map))?;
            draw_key(page, height, names.len().div_ceil(MOST_CELLS))
        })
    }
}

fn style(size: u32, across: HPos) -> TextStyle<'static> {
    TextStyle::from((FONT.0, size)).pos(Pos::new(across, VPos::Center))
}

fn draw_map(area: &Area, names: &[String], map: &HeatMap) -> Result<()> {
    area.draw_text(&map.title, &style(FONT.1, HPos::Center), (LABELS + SIDE / 2, TITLE / 2))?;
    let per_cell = names.len().div_ceil(MOST_CELLS);
    let cells = names.len().div_ceil(per_cell);
    let hosts = |cell: usize| cell * per_cell..names.len().min((cell + 1) * per_cell);
    let grid = Grid { origin: (LABELS, TITLE), side: SIDE, cells };
    for (row, column) in (0..cells).flat_map(|row| (0..cells).map(move |column| (row, column))) {
        let all = hosts(row).flat_map(|a| hosts(column).map(move |b| (map.cell)(a, b)));
        let worst = all.max_by(|a, b| a.badness().total_cmp(&b.badness())).unwrap_or(Cell::Blank);
        area.draw(&Rectangle::new(grid.corners(row, column), worst.colour().filled()))?;
        let text = match worst {
            _ if names.len() > WRITTEN => continue,
            Cell::Blank => continue,
            Cell::Figure { value, .. } => format!("{value:.*}", if value < 10.0 { 2 } else { 0 }),
            Cell::Dead => "dead".into(),
        };
        let ink = if worst.badness() >= 4.0 { &WHITE } else { &BLACK };
        area.draw_text(&text, &style(FONT.1, HPos::Center).color(ink), grid.middle(row, column))?;
    }
    area.draw(&Rectangle::new([(LABELS, TITLE), (LABELS + SIDE, TITLE + SIDE)], BLACK))?;
    for cell in (0..cells).step_by(cells.div_ceil(MOST_LABELS)) {
        let name = shortened(&names[hosts(cell).start], LONGEST_LABEL);
        let (across, down) = grid.middle(cell, cell);
        area.draw_text(&name, &style(14, HPos::Right), (LABELS - 6, down))?;
        let upright = style(14, HPos::Left).transform(FontTransform::Rotate90);
        area.draw_text(&name, &upright, (across, TITLE + SIDE + 6))?;
    }
    Ok(())
}

fn draw_key(page: &Area, top: i32, per_cell: usize) -> Result<()> {
    let mut caption = String::from("Times as slow as the typical link");
    if per_cell > 1 {
        caption += &format!(". A cell has {per_cell} hosts a side, and shows its worst link");
    }
    page.draw_text(&caption, &style(FONT.1, HPos::Center), (WIDTH as i32 / 2, top + 5))?;
    let name = |from: f64| if from == 0.0 { "typical".into() } else { format!("from {from}") };
    let shades = SHADES.into_iter().map(|(from, colour)| (name(from), colour));
    let all = shades.chain([("dead".into(), BLACK), ("not timed".into(), BLANK)]);
    for (left, (name, colour)) in (70..).step_by(98).zip(all) {
        let corners = [(left, top + 22), (left + 18, top + 40)];
        page.draw(&Rectangle::new(corners, colour.filled()))?;
        page.draw(&Rectangle::new(corners, BLACK))?;
        page.draw_text(&name, &style(FONT.1, HPos::Left), (left + 24, top + 31))?;
    }
    Ok(())
}
