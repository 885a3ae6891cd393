//! The `--sizes` list. K, M and G are powers of 1024, spelled as in the settings.

use std::iter::successors;
use std::str::FromStr;

use tagwire::raw::parse_size;

const MAX_SIZE: u64 = 16 << 30;

#[derive(Clone, Debug)]
pub struct Sizes(pub Vec<usize>);

impl FromStr for Sizes {
    type Err = String;

    fn from_str(list: &str) -> Result<Sizes, String> {
        let mut sizes = Vec::new();
        for item in list.trim().trim_end_matches(',').split(',') {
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
    if let [b'0', b'0'..=b'9', ..] = text.as_bytes() {
        return Err(format!(
            "`{text}` starts with a zero; commas separate sizes, so write 1024, not 1,024"
        ));
    }
    match parse_size(text) {
        Some(bytes @ ..=MAX_SIZE) => Ok(bytes as usize),
        Some(_) => Err(format!("`{text}` is over the limit of 16G")),
        None => Err(format!("`{text}` is not a size; write a list such as 1,8,4K,1MiB or 1:4M")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_lists_and_ranges_in_any_case_and_spacing() {
        let Sizes(sizes) = " 8, 4k ,1 MiB,0 : 4,3:20,16GB,1.5Ki, ".parse().unwrap();
        assert_eq!(sizes, [8, 4096, 1 << 20, 0, 1, 2, 4, 3, 6, 12, 16 << 30, 1536]);
        let Sizes(sizes) = format!("1.25{}K", "0".repeat(50)).parse().unwrap();
        assert_eq!(sizes, [1280]);
    }

    #[test]
    fn refuses_what_is_not_a_size_in_range() {
        for bad in ["", "1,,2", "K", "1 8", "-1", "1.024", ".K", "4X", "1:", "1:2:4", "é"] {
            assert!(bad.parse::<Sizes>().unwrap_err().contains("not a size"), "{bad}");
        }
        for huge in ["17G", "1T", "99999999999999999999999", &"9".repeat(50)] {
            assert!(huge.parse::<Sizes>().unwrap_err().contains("limit"), "{huge}");
        }
        assert!("1,024".parse::<Sizes>().unwrap_err().contains("write 1024"));
        assert!("8:4".parse::<Sizes>().unwrap_err().contains("smaller end"));
    }
}
