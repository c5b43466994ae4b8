//! The bare server: the least that can acknowledge a durable send. It appends what a record would hold, syncs
//! once for all the requests that wait, and replies. No broker can beat it, so it shows what is left to gain.

use std::fs::File;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::{env, thread};

use anyhow::{Context, Result};
use bytes::{Buf, BufMut};
use tminus_protocol::frame_bytes;
use tokio::process::Command;

use crate::load::opaque;

pub const ADDRESS: &str = "127.0.0.1:7911";
/// About what a message's record holds besides its body.
const RECORD_BYTES: usize = 260;

/// What one read of a connection brought.
struct Batch {
    client: Arc<TcpStream>,
    records: Vec<u8>,
    answers: Vec<u8>,
}

/// Runs [`serve`] in a process of its own, so that its CPU can be told from the load generator's.
pub fn command(dir: &Path) -> Result<Command> {
    let mut command = Command::new(env::current_exe()?);
    command.current_dir(dir).arg("bare-server");
    Ok(command)
}

pub fn serve() -> Result<()> {
    let listener = TcpListener::bind(ADDRESS)?;
    let (sender, batches) = mpsc::channel();
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let sender = sender.clone();
            thread::spawn(move || read_requests(client, &sender));
        }
    });
    let mut log = File::create("log")?;
    while let Ok(first) = batches.recv() {
        let waiting: Vec<Batch> = [first].into_iter().chain(batches.try_iter()).collect();
        log.write_all(&Vec::from_iter(waiting.iter().map(|it| &it.records[..])).concat())?;
        log.sync_data()?;
        // A client that has gone needs no answer.
        waiting.iter().for_each(|batch| drop((&*batch.client).write_all(&batch.answers)));
    }
    Ok(())
}

fn read_requests(client: TcpStream, batches: &Sender<Batch>) -> Result<()> {
    client.set_nodelay(true)?;
    let client = Arc::new(client);
    let mut input = Vec::new();
    let mut piece = vec![0; 128 << 10];
    while let count @ 1.. = (&*client).read(&mut piece)? {
        input.extend_from_slice(&piece[..count]);
        let mut batch = Batch { client: client.clone(), records: Vec::new(), answers: Vec::new() };
        let mut rest = &input[..];
        while let Some(frame) = frame_bytes(rest)?.and_then(|size| rest.split_off(..size)) {
            let (header, body) = frame[8..].split_at((&frame[4..]).get_u32() as usize);
            batch.records.extend_from_slice(&header[..RECORD_BYTES.min(header.len())]);
            batch.records.extend_from_slice(body);
            let opaque = opaque(header).context("a request has no opaque")?;
            let answer = format!(r#"{{"code":0,"flag":1,"opaque":{opaque}}}"#);
            batch.answers.put_u32(4 + answer.len() as u32);
            batch.answers.put_u32(answer.len() as u32);
            batch.answers.extend_from_slice(answer.as_bytes());
        }
        input.drain(..input.len() - rest.len());
        batches.send(batch)?;
    }
    Ok(())
}
