//! The `--sizes` list. K, M and G are powers of 1024, with or without `B` or `iB`.

use std::iter::successors;
use std::str::FromStr;

const MAX_SIZE: usize = 16 << 30;

#[derive(Clone, Debug)]
pub struct Sizes(pub Vec<usize>);

impl FromStr for Sizes {
    type Err = String;

    fn from_str(list: &str) -> Result<Sizes, String> {
        let mut sizes = Vec::new();
        for item in list.split(',') {
            let (first, last) = item.split_once(':').unwrap_or((item, item));
            let (first, last) = (size(first)?, size(last)?);
            if first > last {
                return Err(format!("the range `{}` must start at its smaller end", item.trim()));
            }
            let doublings = successors(Some(first), |size| Some((size * 2).max(1)));
            sizes.extend(doublings.take_while(|&size| size <= last));
        }
        Ok(Sizes(sizes))
    }
}

fn size(text: &str) -> Result<usize, String> {
    let text = text.trim();
    let unit = text.trim_start_matches(|c: char| c.is_ascii_digit());
    let digits = &text[..text.len() - unit.len()];
    let shift = match unit.trim().to_ascii_lowercase().as_str() {
        "" | "b" => Some(0),
        "k" | "kb" | "kib" => Some(10),
        "m" | "mb" | "mib" => Some(20),
        "g" | "gb" | "gib" => Some(30),
        _ => None,
    };
    let Some(shift) = shift.filter(|_| !digits.is_empty()) else {
        return Err(format!("`{text}` is not a size; write a list such as 1,8,4K,1MiB or 1:4M"));
    };
    let count = digits.parse::<usize>().ok().filter(|&count| count <= MAX_SIZE >> shift);
    count.map(|count| count << shift).ok_or_else(|| format!("`{text}` is over the limit of 16G"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_lists_and_ranges_in_any_case_and_spacing() {
        let Sizes(sizes) = " 8, 4k ,1 MiB,0 : 4,3:20,16GB".parse().unwrap();
        assert_eq!(sizes, [8, 4096, 1 << 20, 0, 1, 2, 4, 3, 6, 12, 16 << 30]);
    }

    #[test]
    fn refuses_what_is_not_a_size_in_range() {
        for bad in ["", "1,,2", "K", "1 8", "-1", "1.5K", "4X", "1:", "1:2:4", "é"] {
            assert!(bad.parse::<Sizes>().unwrap_err().contains("not a size"), "{bad}");
        }
        for huge in ["17G", "99999999999999999999999"] {
            assert!(huge.parse::<Sizes>().unwrap_err().contains("limit"), "{huge}");
        }
        assert!("8:4".parse::<Sizes>().unwrap_err().contains("smaller end"));
    }
}
