// Implements the library's `User` with the editor's permission requests.
import { randomUUID } from 'node:crypto'
import type * as acp from '@agentclientprotocol/sdk'
import type { Approval, Question, User } from '../../index.ts'
import { assertBufferSaved } from './buffers.ts'
import type { Client } from './client.ts'
import { escapeInvisibleCharacters, type ToolCallReporter, toTextContent } from './tool-calls.ts'

/** These clients bind one key to each kind, so a second `allow_always` option would replace the narrowest one. */
const ONE_OPTION_PER_KIND_CLIENTS = /^CodeCompanion/i

interface Choice<Value> extends acp.PermissionOption {
  value: Value
}

function listApprovalChoices({ tool, proposal, offersAuto }: Question): Choice<Approval>[] {
  const { targets = [], runsProgram, wider } = proposal
  const scope = runsProgram ? 'this exact command' : targets.join(', ') || `every call of ${tool}`
  const choices: Choice<Approval>[] = [{ optionId: 'yes', name: 'Yes', kind: 'allow_once', value: { decision: 'yes' } }]
  const addLastingChoice = (optionId: string, name: string, value: Approval): void =>
    void choices.push({ optionId, name: escapeInvisibleCharacters(name), kind: 'allow_always', value })
  if (!proposal.mustAsk) addLastingChoice('always', `Always: ${scope}, in this conversation`, { decision: 'always' })
  if (wider) {
    addLastingChoice('wider', `Wider: ${wider.label}, in this conversation`, { decision: 'wider' })
    addLastingChoice('project', `Project: ${wider.label}, saved for this project`, { decision: 'wider', save: true })
  }
  if (offersAuto) addLastingChoice('auto', 'Auto: stop asking about edits and sandboxed commands', { decision: 'auto' })
  return [...choices, { optionId: 'no', name: 'No', kind: 'reject_once', value: { decision: 'no' } }]
}

/**
 * Clients can approve every read or edit by its kind. That must not cover a secret, a protected path or a path outside
 * the project, and a read needs approval only in such cases.
 */
function getApprovalKind({ kind }: acp.ToolCall, { proposal }: Question): acp.ToolKind | undefined {
  const isSensitive = kind === 'read' || kind === 'search' || proposal.ask || proposal.mustAsk || proposal.capability
  return isSensitive && kind !== 'execute' ? 'other' : kind
}

/** Returns `undefined` unless the client selects one of the options that it was offered. */
async function requestChoice<Value>(
  client: Client,
  toolCall: acp.ToolCallUpdate,
  allChoices: Choice<Value>[],
  signal: AbortSignal,
): Promise<Value | undefined> {
  const choices = ONE_OPTION_PER_KIND_CLIENTS.test(client.description.name ?? '')
    ? allChoices.filter((choice) => choice === allChoices.find(({ kind }) => kind === choice.kind))
    : allChoices
  const options = choices.map(({ value: _, ...option }) => option)
  const response = await client
    .request<acp.RequestPermissionResponse>('session/request_permission', { toolCall, options }, signal)
    .catch(() => signal.throwIfAborted())
  const outcome = response?.outcome
  if (outcome?.outcome !== 'selected') return undefined
  return choices.find(({ optionId }) => optionId === outcome.optionId)?.value
}

export function createUser(client: Client, reporter: ToolCallReporter): User {
  return {
    async checkCall(call, signal) {
      reporter.reportProposal(call)
      if (call.diff) await assertBufferSaved(client, call.diff.path, signal)
    },

    async approve(question, signal) {
      const { summary, preview } = question.proposal
      const toolCall = reporter.getOrReportCall({ ...question, summary })
      const content = toolCall.content ?? (preview ? [toTextContent(preview)] : undefined)
      const approval = await requestChoice(
        client,
        { ...toolCall, content, kind: getApprovalKind(toolCall, question) },
        listApprovalChoices(question),
        signal,
      )
      return approval ?? { decision: 'no' }
    },

    // The protocol can ask a question only about a tool call.
    async confirm(message, signal) {
      const id = randomUUID()
      const toolCall = reporter.getOrReportCall({ id, tool: 'confirm', summary: message })
      const choices: Choice<boolean>[] = [
        { optionId: 'yes', name: 'Yes', kind: 'allow_once', value: true },
        { optionId: 'no', name: 'No', kind: 'reject_once', value: false },
      ]
      const isConfirmed = (await requestChoice(client, toolCall, choices, signal)) === true
      reporter.reportResult({ id, name: 'confirm', text: isConfirmed ? 'Yes' : 'No', failed: !isConfirmed })
      return isConfirmed
    },
  }
}
