//! Any pair of byte streams as the client of a connection, one message to a line.

use anyhow::Result;
use tokio::io::{AsyncRead, AsyncWrite};
use weir_proto::frame::Exit;
use weir_proto::lines::Line;

use super::{Connection, Input};
use crate::upstream::Event;
use crate::wire::{LineReader, Writer};

/// Serves until the connection has ended, and returns how its server did. Stderr goes only to the log.
pub async fn serve(
    connection: Connection,
    source: impl AsyncRead + Unpin,
    sink: impl AsyncWrite + Unpin,
) -> Result<Exit> {
    let Connection { inputs, mut events, .. } = connection;
    let read = async {
        let mut lines = LineReader::new(source);
        while let Some(line) = lines.next().await {
            inputs.send(match line {
                Line::Whole(message) => Input::Message(message),
                Line::Oversize(skeleton) => Input::Oversize(skeleton),
            });
            inputs.room().await;
        }
        inputs.send(Input::Finish);
        std::future::pending().await
    };
    let write = async {
        let mut writer = Writer::new(sink);
        loop {
            match events.recv().await {
                Some(Event::Message(message)) => {
                    writer.push(message.bytes()).await?;
                    writer.flush().await?;
                }
                Some(Event::Closed(exit)) => return Ok(exit),
                Some(_) => {}
                None => anyhow::bail!("the connection ended unexpectedly"),
            }
        }
    };
    tokio::select! {
        never = read => never,
        outcome = write => outcome,
    }
}
