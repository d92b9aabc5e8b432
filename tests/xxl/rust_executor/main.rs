//! An executor on xxljob-sdk-rs. Its arguments are the admin's address, its own port and the token.

use std::sync::Arc;

use xxljob_sdk_rs::{JobContext, JobHandler, SyncJobHandler, XxlClientBuilder};

struct Echo;

impl SyncJobHandler for Echo {
    fn process(&self, mut context: JobContext) -> anyhow::Result<JobContext> {
        let params = context.job_param.clone().unwrap_or_default();
        println!("ran {params} {}/{}", context.shard_index, context.shard_total);
        anyhow::ensure!(params != "fail", "failing as told");
        context.handle_msg = Some(params);
        Ok(context)
    }
}

fn main() -> anyhow::Result<()> {
    let args = Vec::from_iter(std::env::args());
    let builder = XxlClientBuilder::new(args[1].clone()).set_ip("127.0.0.1".into()).set_port(args[2].parse()?);
    let client = builder.set_app_name("shop".into()).set_access_token(args[3].clone()).build()?;
    client.register(Arc::new("echo".into()), JobHandler::Sync(Arc::new(Echo)))?;
    loop {
        std::thread::park();
    }
}
