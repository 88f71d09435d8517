//! The part of Lua's `string.unpack` that reads headers, for bytes that are no Lua string.
#![forbid(unsafe_code)]

/// These keep a call as short as a few of Lua's instructions, so it need not be charged.
pub const LONGEST_FORMAT: usize = 32;
const LONGEST_STRING: usize = 256;
const IS_BIG_ENDIAN: bool = cfg!(target_endian = "big");

#[derive(Debug, PartialEq)]
pub enum Unpacked<'a> {
    Integer(i64),
    Float(f64),
    String(&'a [u8]),
}

/// Hands `each` the values at the start of `data`, and says how many bytes they took. `None` leaves
/// the call to Lua, since `data` is too short or the format has an option that is not read here.
pub fn unpack<'a>(
    mut format: &[u8],
    data: &'a [u8],
    mut each: impl FnMut(Unpacked<'a>),
) -> Option<usize> {
    if format.len() > LONGEST_FORMAT {
        return None;
    }
    let (mut rest, mut is_big_endian) = (data, IS_BIG_ENDIAN);
    while let Some(&option) = format.split_off_first() {
        let size = match option {
            b' ' => continue,
            b'<' | b'>' | b'=' => {
                is_big_endian = option == b'>' || (option == b'=' && IS_BIG_ENDIAN);
                continue;
            }
            b'b' | b'B' | b'x' => 1,
            b'h' | b'H' => 2,
            b'f' => 4,
            b'd' | b'n' | b'j' | b'J' => 8,
            b'l' | b'L' => size_of::<std::ffi::c_long>(),
            b'T' => size_of::<usize>(),
            b'i' | b'I' => {
                Some(take_size(&mut format).unwrap_or(4)).filter(|it| (1..=8).contains(it))?
            }
            b'c' => take_size(&mut format).filter(|&it| it <= LONGEST_STRING)?,
            _ => return None,
        };
        let bytes = rest.split_off(..size)?;
        let append = |high: u64, &low: &u8| high << 8 | u64::from(low);
        let bits = || match is_big_endian {
            true => bytes.iter().fold(0, append),
            false => bytes.iter().rfold(0, append),
        };
        each(match option {
            b'x' => continue,
            b'c' => Unpacked::String(bytes),
            b'f' => Unpacked::Float(f32::from_bits(bits() as u32).into()),
            b'd' | b'n' => Unpacked::Float(f64::from_bits(bits())),
            b'B' | b'H' | b'I' | b'J' | b'L' | b'T' => Unpacked::Integer(bits() as i64),
            _ => Unpacked::Integer((bits() << (64 - 8 * size)) as i64 >> (64 - 8 * size)),
        });
    }
    Some(data.len() - rest.len())
}

fn take_size(format: &mut &[u8]) -> Option<usize> {
    let mut size = None::<usize>;
    while let [digit @ b'0'..=b'9', rest @ ..] = *format {
        size = Some(size.unwrap_or(0).saturating_mul(10).saturating_add((digit - b'0').into()));
        *format = rest;
    }
    size
}

#[cfg(test)]
mod tests {
    use mlua::{Function, Lua, Value, Variadic};

    use super::*;

    #[test]
    fn whatever_is_read_here_is_what_lua_reads() {
        let lua = Lua::new();
        let stock: Function = lua.load("return string.unpack").eval().unwrap();
        let options =
            " ,<,>,=,!,b,B,h,H,i,I,i0,i1,I2,i3,I5,i7,i8,I8,i9,j,J,l,L,T,f,d,n,x,c,c0,c3,c03,s1,z,7";
        let (options, mut random): (Vec<_>, _) =
            (options.split(',').collect(), fastrand::Rng::with_seed(1));
        let mut compared = 0;
        for _ in 0..10_000 {
            let format: String =
                (0..random.usize(..6)).map(|_| *random.choice(&options).unwrap()).collect();
            let data: Vec<_> = (0..random.usize(..32)).map(|_| random.u8(..)).collect();
            let mut ours = Vec::new();
            let Some(size) = unpack(format.as_bytes(), &data, |it| ours.push(it)) else { continue };
            ours.push(Unpacked::Integer(size as i64 + 1));

            let theirs: Variadic<Value> = stock.call((&*format, bstr::BStr::new(&data))).unwrap();
            assert_eq!(ours.len(), theirs.len(), "{format}");
            for pair in ours.iter().zip(theirs.iter()) {
                let is_same = match pair {
                    (Unpacked::Integer(a), Value::Integer(b)) => a == b,
                    (Unpacked::Float(a), Value::Number(b)) => a == b || (a.is_nan() && b.is_nan()),
                    (Unpacked::String(a), Value::String(b)) => b == a,
                    _ => false,
                };
                assert!(is_same, "{format}: {pair:?}");
            }
            compared += 1;
        }
        assert!(compared > 3_000, "{compared}");
    }
}
