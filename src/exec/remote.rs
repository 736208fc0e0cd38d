//! Passes for blocks that are kept elsewhere: both they and their sums travel as bytes.

use super::cpu::{Block, Run};
#[allow(clippy::wildcard_imports)]
use crate::passes::*;
use crate::runtime::Error;
use crate::runtime::Result;
use postcard::{from_bytes, take_from_bytes, to_stdvec};
/// Takes a request to every block, and returns their answers, added in order by [`add_answers`].
pub type Transport<'a> = &'a (dyn Fn(&[u8]) -> Result<Vec<u8>> + Sync);

pub(super) fn send<P: Pass>(
    transport: Transport,
    cap: Option<&RowCap>,
    pass: &P,
) -> Result<P::Sums> {
    Ok(from_bytes(open(&transport(&message::<P>(&(cap, pass))?)?)?.1)?)
}

/// One block's answer to a request.
pub fn answer(request: &[u8], block: &mut Block) -> Result<Vec<u8>> {
    open(request).and_then(|(handler, pass)| (handler.run)(pass, block))
}

/// Adds two answers to one request, `earlier` being for the earlier rows.
pub fn add_answers(earlier: &[u8], later: &[u8]) -> Result<Vec<u8>> {
    let ((handler, earlier), (_, later)) = (open(earlier)?, open(later)?);
    (handler.add)(earlier, later)
}

/// The pass that a request carries, if it is a `P` on the rows as they are.
pub fn plain_pass<P: Pass>(request: &[u8]) -> Result<Option<P>> {
    let (handler, body) = open(request)?;
    if handler.name != P::NAME {
        return Ok(None);
    }
    let (cap, pass) = from_bytes::<(Option<RowCap>, P)>(body)?;
    Ok(cap.is_none().then_some(pass))
}

pub fn message<P: Pass>(body: &impl serde::Serialize) -> Result<Vec<u8>> {
    Ok(to_stdvec(&(VERSION, P::NAME, body))?)
}

/// What can be done with one kind of pass, without knowing its type.
struct Handler {
    name: (&'static str, bool),
    run: fn(&[u8], &mut Block) -> Result<Vec<u8>>,
    add: fn(&[u8], &[u8]) -> Result<Vec<u8>>,
}

fn handler<P: Run>() -> Handler {
    Handler {
        name: P::NAME,
        run: |request, block| {
            let (mut sums, (cap, pass)) =
                (P::Sums::default(), from_bytes::<(Option<RowCap>, P)>(request)?);
            block.under(cap.as_ref(), |block| pass.run(block, &mut sums))?;
            message::<P>(&sums)
        },
        add: |earlier, later| {
            let mut total: P::Sums = from_bytes(earlier)?;
            total.add(from_bytes(later)?);
            message::<P>(&total)
        },
    }
}

/// The handler that a message names, and the rest of the message.
fn open(message: &[u8]) -> Result<(Handler, &[u8])> {
    macro_rules! handlers {
        ($($name:ident: $pass:ty => $sums:ty,)*; $($generic:ident => $of:ty,)*) => {
            [$(handler::<$name>(),)* $(handler::<$generic<f32>>(), handler::<$generic<f64>>(),)*]
        };
    }
    let (version, rest) = take_from_bytes::<&str>(message)?;
    if version != VERSION {
        return Err(Error::OtherBuild { found: version.into(), expected: VERSION });
    }
    let (name, rest) = take_from_bytes::<(&str, bool)>(rest)?;
    let handler = with_every_pass!(handlers).into_iter().find(|handler| handler.name == name);
    Ok((handler.ok_or(postcard::Error::DeserializeBadEnum)?, rest))
}
