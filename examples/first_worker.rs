use tickwheel_worker::{Context, Result, Worker};

#[derive(serde::Deserialize)]
struct Greeting {
    name: String,
}

async fn greet(context: Context, greeting: Greeting) -> Result<()> {
    println!("hello, {} (run {}, attempt {})", greeting.name, context.run_id(), context.attempt());
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    Ok(Worker::from_env().handler("greet", greet).run().await?)
}
