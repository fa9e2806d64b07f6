//! This file takes a module for NVIDIA by the road that it needs. An overlay is made on PTX, so IR then becomes that first.

use super::compiled::Compiled;
use super::request::{Emit, Overlaying, Request};
use super::{nvptx, ptx_in};
use crate::Error;
use crate::pipeline::demotion::Progress;
use crate::pipeline::input::Input;
use crate::pipeline::session::Session;

pub(super) fn by_either_road(
    session: &Session<'_>,
    request: &Request,
    progress: Progress<'_>,
) -> Result<Compiled, Error> {
    if session.input.is_ptx {
        return ptx_in::compile(session, request, &mut [], progress);
    }
    if !request.has_overlays(session.options) {
        return nvptx::compile(session, request, &mut [], progress);
    }
    if request.emit != Emit::Assembly {
        return Err(Error::input(
            "an overlay is made on the PTX that llc prints, so it cannot be emitted as anything else",
        ));
    }

    let mut first = as_ptx(session, request)?;
    let options = session.options.for_its_ptx();
    let session = session.derive(Input::from_bytes(session.input.name(), std::mem::take(&mut first.text)), &options)?;
    Ok(ptx_in::compile(&session, &Request { sizes: Vec::new(), ..request.clone() }, &mut [], progress)?.after(first))
}

/// Compiles the module with its sizes, and nothing else.
pub(super) fn as_ptx(session: &Session<'_>, request: &Request) -> Result<Compiled, Error> {
    if session.input.is_ptx {
        return Ok(Compiled { text: session.input.text().to_owned(), ..Compiled::default() });
    }
    let mut options = session.options.clone();
    options.settings.clear_goals();
    let request =
        Request { sizes: request.sizes.clone(), table: true, overlay: Overlaying::Later, ..Request::default() };
    nvptx::compile(&session.derive(session.input.clone(), &options)?, &request, &mut [], &|_, _, _| {})
}
