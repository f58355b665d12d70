// The `fetch` implementation that is passed to the MCP SDK.
import type { FetchLike } from '@modelcontextprotocol/client'
import type { Host } from 'pipechat'
import { limited, MB } from 'pipechat/kit'
import { withNormalizedResponses } from './oauth-responses.ts'

const OAUTH_REQUEST_LIMITS = { seconds: 30, megabytes: 1 }

type ResponseBody = AsyncIterable<Buffer>

/** Unlike the global `fetch`, `host.request` uses the configured proxy and has no five-minute timeout. */
export function createHostFetch(
  host: Host,
  transformBody: (body: ResponseBody) => AsyncIterable<Uint8Array>,
): FetchLike {
  return async (url, init = {}) => {
    // `init.body` is a JSON string, or the `URLSearchParams` of a token request.
    const requestBody = init.body?.toString()
    const { status, headers, body } = await host.request(String(url), {
      method: init.method,
      headers: Object.fromEntries(new Headers(init.headers)),
      body: requestBody,
      signal: init.signal ?? undefined,
      // Disables the retry after a failure on a reused connection, because these requests are not idempotent.
      once: init.body instanceof URLSearchParams || requestBody?.includes('"method":"tools/call"'),
    })
    const hasBody = ![204, 205, 304].includes(status)
    if (!hasBody) body.resume()
    const headerEntries = Object.entries(headers).map(([name, value]): [string, string] => [name, String(value)])
    // Node's `Response` accepts an async iterable, although its type declaration does not.
    return new Response(hasBody ? (transformBody(body) as unknown as ReadableStream) : null, {
      status,
      headers: headerEntries,
    })
  }
}

/** Returns a `fetch` that enforces `OAUTH_REQUEST_LIMITS`. */
export function createOAuthFetch(host: Host, signal?: AbortSignal): FetchLike {
  const { seconds, megabytes } = OAUTH_REQUEST_LIMITS
  const createSizeError = (): Error => new Error(`the response exceeds the limit of ${megabytes} MB`)
  const fetch = withNormalizedResponses(createHostFetch(host, (body) => limited(body, megabytes * MB, createSizeError)))
  return (url, init) => {
    const timeoutSignal = AbortSignal.timeout(seconds * 1000)
    return fetch(url, { ...init, signal: signal ? AbortSignal.any([signal, timeoutSignal]) : timeoutSignal }).catch(
      (error) => {
        throw timeoutSignal.aborted
          ? new Error(`the request to ${new URL(url).host} timed out after ${seconds} s`)
          : error
      },
    )
  }
}

export const isLoopbackUrl = ({ hostname }: URL): boolean => ['localhost', '127.0.0.1', '[::1]'].includes(hostname)

export const isSecureUrl = (url: URL): boolean =>
  url.protocol === 'https:' || (url.protocol === 'http:' && isLoopbackUrl(url))
