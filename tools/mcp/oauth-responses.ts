// Normalizes the responses of authorization servers, which the SDK validates strictly, and describes invalid ones.
import type { FetchLike } from '@modelcontextprotocol/client'
import { attempt, isObject, messageOf } from 'pipechat/kit'

function normalizeJson(text: string): string {
  const value: unknown = attempt(() => JSON.parse(text))
  if (!isObject(value)) return text
  // Servers send an absent optional field as `null` or "". An empty `refresh_token` would replace the stored one.
  const fields = Object.fromEntries(Object.entries(value).filter(([, field]) => field !== null && field !== ''))
  if (fields.access_token) fields.token_type ??= 'Bearer'
  if (fields.client_id) fields.redirect_uris ??= []
  return JSON.stringify(fields)
}

export const withNormalizedResponses =
  (fetch: FetchLike): FetchLike =>
  async (url, init) => {
    const response = await fetch(url, init)
    return response.body ? new Response(normalizeJson(await response.text()), response) : response
  }

/** The message of the SDK's validation error is its report as JSON, so only the fields are listed instead. */
export function describeOAuthError(error: unknown): string {
  const { issues } = Object(error) as { issues?: { path: unknown[]; message: string }[] }
  if (Array.isArray(issues)) {
    const problems = issues.map(({ path, message }) => `${path.join('.') || 'body'} (${message})`)
    return `the authorization server sent an invalid response: ${problems.join(', ')}`
  }
  if (error instanceof SyntaxError) return 'the authorization server sent a response that is not JSON'
  return messageOf(error).replace(/Invalid OAuth error response: .*?\. Raw body: /s, '')
}
