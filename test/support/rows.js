// Provider scripts for --each: replies to single and packed rows, and a rate limit.

function getLastMessageText({ body }) {
  const { content } = (body.messages ?? body.input).findLast(({ role }) => role === 'user')
  return typeof content === 'string' ? content : content.map(({ text = '' }) => text).join('')
}

/** Returns the request's rows as `{ id, text }`. A single row has no `id`. */
export function getRequestRows(request) {
  const message = getLastMessageText(request)
  const [, text = message] = /<stdin>\n(.*)\n<\/stdin>/s.exec(message) ?? []
  if (!message.includes('{"answers":')) return [{ text }]
  return text.split('\n').map((line) => {
    const { id, row } = JSON.parse(line)
    return { id, text: typeof row === 'string' ? row : JSON.stringify(row) }
  })
}

/** `answerRow(text, request)` returns a string, or an object for a structured answer. */
export const createRowScript = (answerRow) => (request) => {
  const rows = getRequestRows(request)
  const answers = rows.map(({ id, text }) => ({ id, answer: answerRow(text, request) }))
  const reply = rows[0].id === undefined ? answers[0].answer : { answers }
  return { text: typeof reply === 'string' ? reply : JSON.stringify(reply), pieces: 4096 }
}

/** Returns a function that takes `cost` from the bucket and returns 0, or returns the milliseconds until it could. */
export function createTokenBucket(ratePerSecond, capacity, getTime = () => performance.now()) {
  let level = capacity
  let updateTime = getTime()
  return (cost = 1) => {
    const time = getTime()
    level = Math.min(capacity, level + ((time - updateTime) * ratePerSecond) / 1000)
    updateTime = time
    if (level < cost) return ((cost - level) * 1000) / ratePerSecond
    level -= cost
    return 0
  }
}
