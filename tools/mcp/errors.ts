// Formats server errors, and determines whether a failed request may have been executed.
import type { Host } from 'pipechat'
import { attempt, messageOf, startOf } from 'pipechat/kit'
import { AuthorizationError } from './oauth-account.ts'
import { MALFORMED_RESPONSE_MESSAGE } from './responses.ts'
import { STREAM_CLOSED_MESSAGE } from './transports.ts'

const MAX_ERROR_BYTES = 1000

interface RequestError {
  /** A number for a JSON-RPC error response. */
  code?: unknown
  data?: { status?: number; elicitations?: { message?: string; url?: string }[] }
}

export const getHttpStatus = (error: unknown): number | undefined => (error as RequestError | undefined)?.data?.status

/** Returns `false` only if the server or the network definitely rejected the request. */
export function mayHaveExecuted(error: unknown): boolean {
  const { code } = error as RequestError
  if (error instanceof AuthorizationError || code === 'ECONNREFUSED' || code === 'ENOTFOUND') return false
  if (typeof code === 'number')
    return [STREAM_CLOSED_MESSAGE, MALFORMED_RESPONSE_MESSAGE].some((errorText) => messageOf(error).includes(errorText))
  const status = getHttpStatus(error)
  return status === undefined || status >= 500 || status === 408
}

/** The SDK reports an invalid message by appending its validator's issue list as JSON. Reduces that to one line. */
function condenseValidationIssues(message: string): string {
  return message.replace(/\[\n {2}\{\n.*\n\]$/s, (issuesJson) => {
    const issues: { path?: unknown[]; message?: string }[] | undefined = attempt(() => JSON.parse(issuesJson))
    const isIssueList = issues?.every(({ path, message }) => Array.isArray(path) && message)
    return (
      (isIssueList && issues?.map(({ path, message }) => `${message} at "${path?.join('.')}"`).join('; ')) || issuesJson
    )
  })
}

export function formatServerError(error: unknown, host: Host, stderr?: string, unparsedLine?: string): string {
  const status = getHttpStatus(error)
  const message = startOf(host.mask(condenseValidationIssues(messageOf(error))), MAX_ERROR_BYTES)
  const lines = [status ? `HTTP ${status}: ${message}` : message]
  if (status === 401) lines.push('Set a valid token in "headers", or remove the token and run /mcp login.')
  const elicitations = (error as RequestError).data?.elicitations
  if (Array.isArray(elicitations))
    lines.push(
      ...elicitations.map((elicitation) => `The user must first open ${elicitation?.url}: ${elicitation?.message}`),
    )
  if (unparsedLine && mayHaveExecuted(error)) lines.push(`Expected JSON-RPC on stdout, but received: ${unparsedLine}`)
  if (stderr) lines.push(`Server stderr:\n${stderr}`)
  return lines.join('\n')
}
