//! A prefill and a decode process move a paged KV cache that each has allocated itself. The decode
//! side starts the other, grants it the cache, and checks what lands.
#![forbid(unsafe_code)]

use std::{env, process::Command, time::Duration};

use efa_ext::{Access, Descriptor, Engine, EngineAttr, Layout, Request};

const LAYERS: usize = 8;
const PAGES: usize = 256; // of each layer
const VALUES: usize = 2048; // of each page
const PAGE: usize = VALUES * size_of::<f32>();
const REQUEST: u64 = 42;
const TIMEOUT: Duration = Duration::from_secs(60);

type Outcome = Result<(), Box<dyn std::error::Error>>;

/// Where the decode side keeps each page of a layer.
fn slot(page: usize) -> usize {
    page * 37 % PAGES
}

/// What the model has computed for a page.
fn content(layer: usize, page: usize) -> impl Iterator<Item = f32> {
    (0..VALUES).map(move |value| ((layer * PAGES + page) * VALUES + value) as f32)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Outcome {
    let engine = Engine::open(&EngineAttr::default())?;
    match env::args().nth(1) {
        Some(decoder) => tokio::time::timeout(TIMEOUT, prefill(&engine, &decoder)).await??,
        None => tokio::time::timeout(TIMEOUT, decode(&engine)).await??,
    }
    engine.close().await;
    Ok(())
}

async fn prefill(engine: &Engine, decoder: &str) -> Outcome {
    let mut layers = Vec::new();
    for layer in 0..LAYERS {
        let values: Vec<f32> = (0..PAGES).flat_map(|page| content(layer, page)).collect();
        layers.push(engine.register(values, Access::empty()).await?);
    }
    let peer = engine.connect(&decoder.parse()?)?;
    peer.send("ready").await?;
    let theirs = Descriptor::from_bytes(&peer.recv().await?)?;

    let pages = Layout::pages(PAGE, (0..PAGES).map(|page| (page, slot(page))));
    engine.start(&Request::write(&peer, &layers, &theirs, &pages).immediate(REQUEST))?.await?;
    for rail in engine.stats().await?.rails {
        println!("prefill: {} carried {} bytes", rail.device, rail.counters.bytes_written);
    }
    Ok(())
}

async fn decode(engine: &Engine) -> Outcome {
    let mut layers = Vec::new();
    for _ in 0..LAYERS {
        layers.push(engine.register(vec![0_f32; PAGES * VALUES], Access::REMOTE_WRITE).await?);
    }
    let mut prefill = Command::new(env::current_exe()?).arg(engine.addr().to_string()).spawn()?;
    let peer = engine.recv().await?.from;

    let grant = peer.grant(&layers)?;
    peer.send(grant.descriptor().to_bytes()).await?;
    let landed = grant.landed(REQUEST, (LAYERS * PAGES) as u64, TIMEOUT).await;
    grant.revoke().await; // Even after a failure, nothing can land from here on.
    landed?;

    for (layer, region) in layers.iter().enumerate() {
        for page in 0..PAGES {
            let found = region.part(slot(page) * PAGE..(slot(page) + 1) * PAGE)?;
            let is_right = found.values::<f32>()?.eq(content(layer, page));
            assert!(is_right, "page {page} of layer {layer} is wrong");
        }
    }
    println!("decode: all {} bytes are right", LAYERS * PAGES * PAGE);
    let status = tokio::task::spawn_blocking(move || prefill.wait()).await??;
    if status.success() { Ok(()) } else { Err(format!("prefill failed: {status}").into()) }
}
