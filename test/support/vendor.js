// A fixture in which every vendor preset uses the mock provider.
import { createFixture, createHttpErrorReply, parseJsonLines } from './fixture.js'

const VENDORS = 'anthropic openai gemini deepseek groq mistral xai openrouter opencode azure ollama llamacpp'.split(' ')

export const createBadRequestReply = (message, extraFields) =>
  createHttpErrorReply(400, { type: 'invalid_request_error', message, ...extraFields })

/** The fields of `profile` are merged into every vendor's profile. */
export async function createVendorFixture(t, model, script, profile) {
  const fixture = await createFixture(t, script, { CHAT_BASE_URL: '', CHAT_MODEL: model })
  const profiles = VENDORS.map((name) => [
    name,
    { baseURL: fixture.provider.url, apiKey: 'key-0123456789', ...profile },
  ])
  fixture.settings = { profiles: Object.fromEntries(profiles) }
  fixture.configure('config.yaml', fixture.settings)
  return fixture
}

export async function runAndGetUsage(fixture, ...flags) {
  const { stdout } = await fixture.run(['--json', ...flags, 'hi'])
  return parseJsonLines(stdout).find(({ type }) => type === 'turn.end').usage
}
