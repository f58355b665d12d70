// The library's equivalent of `chat PROMPT` and, with BENCH_PACK, of `chat --each --pack N PROMPT`.
const { open, shutDown } = require('pipechat')

const prompt = process.argv[2]

async function printOutput(chat) {
  if (!process.env.BENCH_PACK) return console.log((await chat.send(prompt)).text)
  const lines = require('node:readline').createInterface({ input: process.stdin })[Symbol.asyncIterator]()
  for await (const row of chat.each(prompt, lines, { pack: Number(process.env.BENCH_PACK), jobs: 32 }))
    console.log(JSON.stringify(row))
}

open({ yes: Boolean(process.env.BENCH_YES) })
  .then((chat) => printOutput(chat).finally(() => chat.close()))
  .then(shutDown)
