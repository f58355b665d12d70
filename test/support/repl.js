import { waitUntil } from './fixture.js'
import { KEYS } from './terminal.js'

export const getLastMessages = (fixture) => fixture.requests.map(({ body }) => body.messages.at(-1).content)

export async function openRepl(fixture, options) {
  const terminal = await fixture.terminal([], options)
  await terminal.waitFor('›')
  terminal.send = async (text) => {
    const countTurns = () => terminal.text().split(' out · ').length
    const previousTurnCount = countTurns()
    terminal.type(`${text}\r`)
    await waitUntil(() => countTurns() > previousTurnCount, terminal.text)
  }
  return terminal
}

export const getMessageTexts = (fixture, index = -1) =>
  fixture.requests
    .at(index)
    .body.messages.slice(1)
    .map(({ content }) => content)

export async function openMessageRepl(fixture, options) {
  const terminal = await fixture.terminal([], options)
  await terminal.waitFor('›')
  /** Types `input` and Enter, and returns the message that the model received. */
  terminal.send = async (input) => {
    const requestCount = fixture.requests.length
    terminal.type(input + KEYS.enter)
    await waitUntil(() => terminal.text().split(' in, ').length > requestCount + 1, terminal.text)
    await terminal.waitFor(/›$/)
    return getMessageTexts(fixture).at(-1)
  }
  return terminal
}
